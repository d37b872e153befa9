// host-filtered, reverse-path, corrupt-packet and fragment-loss: one finding for each cause and group.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/socket/account.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

struct Wording {
  std::string who;     // dropped them
  std::string reason;  // for the end of the summary
  std::string fix;
};

Wording reverse_path_wording(const HostStack& stack, const Inflow& feed) {
  const std::string netdev = feed.netdev_text();
  const std::string sender = feed.stream->source.short_text();
  const wire::Route* route = stack.route_to(feed.stream->source);
  std::string setting = netdev;
  std::ranges::replace(setting, '.', '/');
  return {"rp_filter",
          fmt::format("they arrive on {}, but {}", netdev,
                      route != nullptr && !feed.arrives_on(route->netdev)
                          ? fmt::format("the route to {} leaves by {}", sender, route->netdev)
                          : fmt::format("no route to {} leaves by it", sender)),
          fmt::format("add a route with `ip route add {} dev {}`, or switch the test off with `sysctl -w "
                      "net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.{}.rp_filter=0`",
                      sender, netdev, setting)};
}

Wording wording_of(const HostStack& stack, const KernelLoss& loss) {
  const Inflow& feed = *loss.feeds[0];
  const Stream& stream = *feed.stream;
  const std::string netdev = feed.netdev_text();
  const std::string sender = stream.source.short_text();
  const char* family = stream.group.is_ipv4() ? "ip" : "ip6";
  const std::string tables = stack.settings.firewall.value_or("");
  switch (loss.by) {
    case KernelLoss::By::netfilter:
      return {"the firewall", "",
              fmt::format("find the rule with `nft list ruleset` or `{}tables-save`{}, and put `{} daddr {} "
                          "{}accept` before it",
                          family, tables.empty() ? "" : " (tables: " + tables + ")", family,
                          stream.group.short_text(),
                          loss.cause == kFragmentLoss || loss.feeds.size() > 1
                              ? ""
                              : fmt::format("udp dport {} ", feed.port()))};
    case KernelLoss::By::tc:
      return {
          "a tc filter", "",
          fmt::format("find it with `tc -s filter show dev {} ingress`, and change or delete it", netdev)};
    case KernelLoss::By::ipsec:
      return {"an IPsec policy", "", "find it with `ip xfrm policy`, and exempt the group"};
    case KernelLoss::By::rp_filter: return reverse_path_wording(stack, feed);
    case KernelLoss::By::local_source:
      return {"the kernel", fmt::format("their sender, {}, is one of the host's own addresses", sender),
              "give the sender an address of its own, or allow it with `sysctl -w "
              "net.ipv4.conf.all.accept_local=1`"};
    case KernelLoss::By::checksum:
      return {
          "the kernel", "their UDP checksum was wrong",
          fmt::format(
              "look for what rewrites packets on their way from {}, and try `ethtool -K NETDEV tx off` there",
              sender)};
    default:
      return {"the kernel", "all their fragments reached the port, but it did not reassemble them",
              fmt::format("look for a filter that drops fragments, raise net.{}_high_thresh, or send "
                          "datagrams that fit the MTU",
                          stream.group.is_ipv4() ? "ipv4.ipfrag" : "ipv6.ip6frag")};
  }
}

Finding loss_finding(const HostAccount& account, const std::vector<const KernelLoss*>& losses) {
  const KernelLoss& first = *losses[0];
  Finding finding{.code = first.cause, .confidence = Confidence::proven, .point = account.point};
  std::map<const HostSocket*, uint64_t> counts;
  std::set<const Inflow*> feeds;
  for (const KernelLoss* loss : losses) {
    counts[loss->socket] += loss->count();
    feeds.insert(loss->feeds.begin(), loss->feeds.end());
    finding.confidence = std::min(finding.confidence, loss->confidence);
    for (const KernelDrops& rise : loss->drops) {
      const Interval when = rise.when.from == kAlways ? loss->feeds[0]->when : rise.when;
      finding.when = finding.when.value_or(when).with(when);
      std::string note = loss->note;
      note.replace(note.find("{}"), 2, grouped(rise.count));
      if (finding.evidence.size() < 3) finding.evidence.push_back({rise.at, note});
    }
  }
  // Each socket tests its own copy of a datagram.
  for (const auto& [socket, count] : counts)
    finding.count = std::max(finding.count, socket == nullptr ? 0 : count);
  finding.count += counts[nullptr];

  std::set<std::string> names;
  std::set<std::string> waiting;
  std::set<Gid> groups;
  uint64_t arrived = 0;
  for (const Inflow* feed : feeds) {
    names.insert(group_text(*feed->stream));
    groups.insert(feed->stream->mgid);
    arrived += feed->offer.most() + feed->others;
    for (const Inflow::Reader& reader : feed->readers) waiting.insert(reader.socket->name());
  }
  // The kernel goes on counting for a moment after the capture has stopped.
  if (account.analysis->places[account.point].blind.empty()) finding.count = std::min(finding.count, arrived);
  if (groups.size() == 1) finding.mgid = *groups.begin();
  const Wording wording = wording_of(*account.stack, first);
  const bool by_filter = first.cause == kFragmentLoss && first.by != KernelLoss::By::reassembly;
  finding.summary =
      fmt::format("{} on {} dropped {}{} for {} on the way to {}{}", wording.who, account.name(),
                  by_filter ? "fragments of " : "", counted(finding.count, "datagram"),
                  listed({names.begin(), names.end()}), listed({waiting.begin(), waiting.end()}, 2),
                  wording.reason.empty() ? "" : ": " + wording.reason);
  finding.fix = wording.fix;
  finding.fault = "host";
  finding.evidence.push_back(
      {first.feeds[0]->first, fmt::format("{} reached the port", counted(arrived, "datagram"))});
  if (!account.stack->probed && finding.confidence != Confidence::proven) {
    finding.details.push_back(
        fmt::format("the kernel probes were off ({}), so this rests on counters that cover the whole host",
                    account.stack->why_not_probed));
  }
  return finding;
}

}  // namespace

void report_losses(const HostAccount& account, Conclusions& out) {
  std::map<std::tuple<Code, KernelLoss::By, Gid>, std::vector<const KernelLoss*>> alike;
  for (const KernelLoss& loss : account.losses) {
    // A socket's own drops are reported from its counter.
    if (loss.cause != kSocketDrop && !std::ranges::all_of(loss.feeds, &Inflow::background))
      alike[{loss.cause, loss.by, loss.feeds[0]->stream->mgid}].push_back(&loss);
  }
  for (const auto& [key, losses] : alike) out.findings.push_back(loss_finding(account, losses));
}

}  // namespace mcscope::analyzer
