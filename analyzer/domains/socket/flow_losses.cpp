#include "analyzer/domains/socket/flow_losses.hpp"

#include <algorithm>

#include "analyzer/domains/socket/kinds.hpp"

namespace mcscope::analyzer {
namespace {

using By = KernelLoss::By;

std::optional<By> dropped_by(const DroppedFlow& flow) {
  static const std::map<std::string_view, By> kReasons{{"NETFILTER_DROP", By::netfilter},
                                                       {"TC_INGRESS", By::tc},
                                                       {"XFRM_POLICY", By::ipsec},
                                                       {"IP_RPFILTER", By::rp_filter},
                                                       {"IP_LOCAL_SOURCE", By::local_source},
                                                       {"UDP_CSUM", By::checksum},
                                                       {"SOCKET_RCVBUFF", By::socket},
                                                       {"PROTO_MEM", By::socket},
                                                       {"SOCKET_FILTER", By::socket}};
  if (flow.function == "nf_hook_slow") return By::netfilter;
  const auto found = kReasons.find(flow.reason);
  return found == kReasons.end() ? std::nullopt : std::optional(found->second);
}

// Only a first fragment has the ports, so the others go to the sender's feed with the longest datagrams.
bool belongs_to(const DroppedFlow& flow, const Inflow& feed, const HostAccount& account) {
  if (flow.source != feed.stream->source) return false;
  if (flow.port)
    return flow.port == feed.port() &&
           flow.source_port == feed.stream->source_port.value_or(flow.source_port);
  return std::ranges::none_of(account.feeds, [&](const Inflow& other) {
    return other.stream->source == flow.source && other.stream->group == flow.group &&
           std::tie(other.stream->longest, other.id) > std::tie(feed.stream->longest, feed.id);
  });
}

// Another netdev above the port gets a copy of its own, which it may drop.
bool is_on_its_way(const DroppedFlow& flow, const Inflow& feed, const HostStack& stack) {
  if (feed.netdevs.size() < 2 || !feed.arrives_on(flow.netdev)) return true;
  return std::ranges::count(stack.joins_of(flow.group), flow.netdev, &KernelJoin::netdev) != 0;
}

// Leaves out the datagrams whose first fragment was dropped as well.
KernelLoss fragment_loss(KernelLoss later, uint64_t first_fragments) {
  later.cause = kFragmentLoss;
  for (KernelDrops& rise : later.drops) {
    const uint64_t both = std::min(first_fragments, rise.count);
    first_fragments -= both;
    rise.count -= both;
  }
  std::erase_if(later.drops, [](const KernelDrops& rise) { return rise.count == 0; });
  return later;
}

}  // namespace

Code cause_of(By by) {
  if (by == By::rp_filter || by == By::local_source) return kReversePath;
  if (by == By::checksum) return kCorruptPacket;
  if (by == By::reassembly) return kFragmentLoss;
  return by == By::socket ? kSocketDrop : kHostFiltered;
}

FlowLosses flow_losses(const HostAccount& account, const Inflow& feed) {
  FlowLosses found;
  std::map<By, KernelLoss> whole;
  std::map<By, KernelLoss> of_later_fragments;
  for (auto [at, end] = account.stack->flow_drops.equal_range(feed.stream->group); at != end; ++at) {
    const DroppedFlow& flow = at->second;
    const auto open = [&](const Inflow::Reader& reader) {
      return reader.socket->life.maybe.overlaps(flow.drops.when);
    };
    if (!flow.drops.when.overlaps(account.analysis->window) || flow.is_by_xdp() ||
        !belongs_to(flow, feed, account) || std::ranges::none_of(feed.readers, open) ||
        !is_on_its_way(flow, feed, *account.stack))
      continue;
    const auto by = dropped_by(flow);
    if (!by) {
      found.unclaimed.add(flow.drops.when);
      if (!flow.reason.empty()) found.other_reasons.insert(flow.reason);
    } else if (by == By::socket) {
      found.overflows.push_back(flow.drops);
    } else {
      const KernelLoss fresh{.cause = cause_of(*by),
                             .by = *by,
                             .feeds = {&feed},
                             .note = "the kernel dropped {} " +
                                     (flow.function.empty() ? "as " + flow.reason : "in " + flow.function)};
      (flow.port ? whole : of_later_fragments)
          .try_emplace(*by, fresh)
          .first->second.drops.push_back(flow.drops);
    }
  }
  for (const auto& [by, loss] : whole) found.losses.push_back(loss);
  for (const auto& [by, loss] : of_later_fragments)
    found.losses.push_back(fragment_loss(loss, whole[by].count()));
  return found;
}

}  // namespace mcscope::analyzer
