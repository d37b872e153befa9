#include "analyzer/domains/socket/xdp.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/socket/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

bool dropped_by_xdp(const HostStack& stack, const Misdelivery& message) {
  constexpr Duration kOnItsWay = 10 * kMillisecond;
  const Stream& stream = message.stream;
  const auto flow = stack.xdp_drops.find({stream.group, stream.group_port.value_or(0), stream.source});
  return flow != stack.xdp_drops.end() &&
         flow->second.overlaps({message.time - kOnItsWay, message.time + kOnItsWay});
}

void report_xdp(const Analysis& analysis, PointId point, const HostStack& stack, Conclusions& out) {
  const std::string& host = analysis.points[point].name;
  std::map<std::pair<Gid, uint16_t>, Finding> findings;
  for (const auto& [group, dropped] : stack.flow_drops) {
    const DroppedFlow& flow = dropped;
    if (!flow.is_by_xdp() || !flow.port || !flow.drops.when.overlaps(analysis.window) ||
        !analysis.options.groups.admits(group) || stack.joins_of(group).empty())
      continue;
    const auto waiting = std::ranges::find_if(stack.sockets, [&](const auto& entry) {
      const HostSocket& socket = entry.second;
      return socket.port == flow.port && (socket.bound_to_any() || socket.address == flow.group) &&
             socket.life.maybe.overlaps(flow.drops.when);
    });
    if (waiting == stack.sockets.end()) continue;
    Finding& finding =
        findings
            .try_emplace(
                {group, *flow.port},
                Finding{.code = kHostFiltered,
                        .confidence = Confidence::proven,
                        .fix = fmt::format("see which with `ip link show dev {}`, and let it pass the feed",
                                           flow.netdev),
                        .mgid = group,
                        .point = point,
                        .evidence = {{flow.drops.at, fmt::format("XDP dropped {}", grouped(flow.rise))}},
                        .when = flow.drops.when})
            .first->second;
    finding.count += flow.rise;
    finding.when = flow.drops.when.with(finding.when.value_or(flow.drops.when));
    finding.summary = fmt::format("an XDP program on {} dropped {} for {} on the way to {}", host,
                                  counted(finding.count, "datagram"), endpoint_text(group, *flow.port),
                                  waiting->second.name());
  }
  for (auto& [feed, finding] : findings) out.findings.push_back(std::move(finding));

  // In the driver, it leaves no trace.
  const auto hooked = std::ranges::find_if(stack.netdevs, &wire::ReceivingNetdev::xdp);
  for (size_t index = 0; hooked != stack.netdevs.end() && index < analysis.findings.size(); ++index) {
    const Finding& loss = analysis.findings[index];
    if (loss.code != kFabricLoss || loss.point != point) continue;
    out.corroborations.push_back(
        {.finding = index,
         .clause = fmt::format("{} has an XDP program, which may have dropped them before the capture",
                               hooked->netdev)});
  }
}

}  // namespace mcscope::analyzer
