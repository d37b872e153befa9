#include "analyzer/domains/socket/xdp.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/kinds.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// Other backends take their packets from the driver, or with an XDP program of their own.
const XdpProgram* program_at(const Analysis& analysis, PointId point, const HostStack& stack, Interval when) {
  const auto found = std::ranges::find_if(
      stack.xdp_programs, [&](const XdpProgram& program) { return program.when.overlaps(when); });
  return found != stack.xdp_programs.end() && analysis.points[point].backend == "pcap" ? &*found : nullptr;
}

std::string how_to_clear(const Analysis& analysis, PointId point, const XdpProgram& program) {
  return fmt::format(
      "see the program with `ip link show dev {}` and its drops with `ethtool -S {}` on {}; if it passes the "
      "feed, check the links and switch ports on the way",
      program.netdev, program.netdev, analysis.points[point].name);
}

void name_as_suspect(const Analysis& analysis, PointId point, const HostStack& stack, Conclusions& out) {
  const auto at_stake = [&](const Finding& loss) {
    return std::ranges::any_of(tally(analysis, Outcome::missing, kUnexplained), [&](const Tally& lost) {
      return lost.place == point && lost.mgid == loss.mgid && !analysis.streams[lost.rows[0]->stream].qpn;
    });
  };
  for (size_t index = 0; index < analysis.findings.size(); ++index) {
    const Finding& loss = analysis.findings[index];
    if (loss.code != kUnexplained || loss.point != point || loss.qpn) continue;
    const XdpProgram* program = program_at(analysis, point, stack, loss.when.value_or(Interval{}));
    if (program == nullptr || !at_stake(loss)) continue;
    out.corroborations.push_back(
        {.finding = index,
         .evidence = {{program->at, program->netdev + " has an XDP program"}},
         .clause =
             fmt::format("the XDP program on {} drops before any capture, so it may be that or the network",
                         program->netdev),
         .fix = how_to_clear(analysis, point, *program)});
  }
}

// Such gaps count as loss before the capture, which need not be before the host.
void ask_about_gaps(const Analysis& analysis, PointId point, const HostStack& stack, Conclusions& out) {
  for (const Row& row : analysis.rows) {
    if (row.place != point || analysis.streams[row.stream].qpn) continue;
    for (const Span& span : row.spans) {
      const bool gap = span.unseen && span.outcome == Outcome::missing && span.cause->stage == Stage::feed;
      const XdpProgram* program = gap ? program_at(analysis, point, stack, span.when) : nullptr;
      if (program == nullptr) continue;
      return out.open_questions.push_back(
          {fmt::format("the XDP program on {} of {} drops before any capture, so the gaps may be its doing",
                       program->netdev, analysis.points[point].name),
           how_to_clear(analysis, point, *program)});
    }
  }
}

}  // namespace

void note_xdp(const Observation& seen, const wire::ReceivingNetdev& netdev, bool first,
              std::vector<XdpProgram>& programs) {
  constexpr Duration kNoticedWithin = 6 * kSecond;  // the agent reads the netdevs every 5 s
  const auto open = std::ranges::find_if(programs, [&](const XdpProgram& program) {
    return program.netdev == netdev.netdev && program.when.to == kForever;
  });
  if (open != programs.end() && !netdev.xdp) open->when.to = seen.time;
  if (open == programs.end() && netdev.xdp)
    programs.push_back({netdev.netdev, {first ? kAlways : seen.time - kNoticedWithin, kForever}, seen.at});
}

bool may_be_dropped_by_xdp(const Analysis& analysis, const std::map<PointId, HostStack>& stacks,
                           const Misdelivery& message) {
  const auto has_program = [&](const auto& host) {
    return host.first != message.stream.sender_point &&
           program_at(analysis, host.first, host.second, {message.time, message.time}) != nullptr;
  };
  const auto own = stacks.find(message.place);
  if (message.stream.qpn || own == stacks.end() || !has_program(*own)) return false;
  return message.ports_missed <= 1 || message.ports_missed <= std::ranges::count_if(stacks, has_program);
}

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
  if (stack.xdp_programs.empty()) return;
  name_as_suspect(analysis, point, stack, out);
  ask_about_gaps(analysis, point, stack, out);
}

}  // namespace mcscope::analyzer
