#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/fabric.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/socket/domain.hpp"
#include "analyzer/domains/socket/kinds.hpp"
#include "analyzer/domains/socket/state.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostEvidence = 3;

// Adds the rises to the finding's evidence and time, and gives their sum.
uint64_t cite(Finding& finding, const std::vector<KernelDrops>& rises, const std::string& counter) {
  uint64_t sum = 0;
  size_t cited = 0;
  for (const KernelDrops& rise : rises) {
    sum += rise.count;
    finding.when = finding.when.value_or(rise.when).with(rise.when);
    if (cited++ < kMostEvidence)
      finding.evidence.push_back({rise.at, fmt::format("{} rose by {}", counter, grouped(rise.count))});
  }
  return sum;
}

// The multicast that reached a socket's host, addressed so that the socket gets it.
struct Offered {
  std::set<Gid> groups;
  uint64_t packets = 0;
  std::optional<FrameRef> first;
};

Offered offered_to(const DroppingSocket& socket, const Analysis& analysis) {
  Offered offered;
  for (const Stream& stream : analysis.streams) {
    if (!socket.hears(stream)) continue;
    for (const Stream::Sighting& sighting : stream.sightings) {
      const auto meanwhile = [&](const KernelDrops& rise) { return rise.when.overlaps(sighting.when); };
      if (sighting.place != socket.point || std::ranges::none_of(socket.drops, meanwhile)) continue;
      offered.groups.insert(stream.mgid);
      offered.packets += sighting.packets;
      if (!offered.first && !sighting.markings.empty()) offered.first = sighting.markings.front().first;
    }
  }
  return offered;
}

void report_socket(const DroppingSocket& socket, const Analysis& analysis, Conclusions& out) {
  const Offered offered = offered_to(socket, analysis);
  if (offered.groups.empty()) return;  // it dropped unicast, or what came in by another port
  const std::string& point = analysis.points[socket.point].name;
  std::vector<std::string> groups;
  for (const Gid& group : offered.groups) groups.push_back(group_text(group));

  Finding finding{.code = kSocketDrop, .point = socket.point};
  if (offered.groups.size() == 1) finding.mgid = *offered.groups.begin();
  finding.count = cite(finding, socket.drops, "the socket's drop counter") - socket.corrupt;
  if (finding.count == 0) return;
  if (offered.first)
    finding.evidence.push_back(
        {*offered.first, fmt::format("{} reached {}", counted(offered.packets, "datagram"), point)});
  finding.summary = fmt::format(
      "the kernel of {} dropped {} for {} port {} at {}", point, counted(finding.count, "datagram"),
      listed(groups), socket.port,
      socket.pid == 0 ? "a socket" : fmt::format("the socket of {} (pid {})", socket.process, socket.pid));
  finding.confidence = socket.group ? Confidence::proven : Confidence::likely;
  if (!socket.group) {
    finding.details.emplace_back(
        "the socket is bound to any address, so its count includes unicast and every group on that port");
    if (finding.count > offered.packets) finding.confidence = Confidence::possible;
  }
  if (socket.overflow) {
    finding.summary += ", whose buffer was full";
    finding.fix =
        "read the socket faster, or enlarge its buffer with SO_RCVBUF after raising net.core.rmem_max";
    if (socket.most_queued > 0)
      finding.details.push_back(
          fmt::format("up to {} were seen waiting in its buffer", counted(socket.most_queued, "byte")));
  } else {
    finding.severity = Severity::warning;
    finding.fix = "its buffer had room: check the program's socket filter, and `nstat` for UdpInCsumErrors";
  }
  if (socket.dropped_before > 0)
    finding.details.push_back(
        fmt::format("it had dropped {} before the recording began", grouped(socket.dropped_before)));
  out.findings.push_back(std::move(finding));
}

constexpr const char* kJoinFirst =
    "join the group from the sender before it sends: IPoIB keeps only a few packets while its own join is "
    "pending";

bool dropped_during(const DroppingNetdev& netdev, const Stream& stream) {
  return stream.sender_point == netdev.point &&
         std::ranges::any_of(netdev.drops, [&](const KernelDrops& rise) {
           return rise.count != 0 && rise.when.overlaps(stream.when);
         });
}

// Not every driver counts what IPoIB drops, and tcpdump records no counter.
void report_pending_joins(const Analysis& analysis, Conclusions& out) {
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    const auto has_count = [&](const DroppingNetdev& netdev) { return dropped_during(netdev, stream); };
    if (!stream.join_overflow || std::ranges::any_of(analysis.state<SocketState>()->netdevs, has_count))
      continue;
    uint64_t count = 0;
    for (const Row& row : rows_of(analysis, id)) count = std::max(count, row.causes.of(kSenderDrop));
    if (count == 0) continue;
    out.findings.push_back(
        {.code = kSenderDrop,
         .confidence = Confidence::possible,
         .summary = fmt::format("{} sent {} to {} while its IPoIB join was pending, and they reached nobody",
                                sender_text(stream), counted(count, "datagram"), group_text(stream)),
         .fix = kJoinFirst,
         .mgid = stream.mgid,
         .point = stream.sender_point,
         .count = count,
         .evidence = {{stream.join_overflow->first_repeat,
                       "the datagrams before them are sent again, and they are not"}},
         .when = stream.join_overflow->when});
  }
}

// After an SM's restart or a link's flap, IPoIB drops all multicast until it is back in its broadcast group.
// The sender's join of that, if it was the one to end the drops, and not its join of the feed's group.
const MemberPeriod* rejoin_after(const Interval& drops, PointId sender, const Gid& mgid,
                                 const Analysis& analysis) {
  constexpr Duration kLongestRetry = 16 * kSecond;  // the kernel's longest wait between two tries
  if (!analysis.fabric) return nullptr;
  const auto port = analysis.fabric->gid_by_point.find(sender);
  if (port == analysis.fabric->gid_by_point.end()) return nullptr;
  Interval sought{drops.from, drops.to + kLongestRetry};
  const MemberPeriod* rejoin = nullptr;
  for (const FabricGroup& group : analysis.fabric->groups) {
    if (!is_broadcast(group.mgid) && !stands_for(group.mgid, mgid)) continue;
    for (const MemberPeriod& period : group.periods) {
      if (period.gid.guid() != port->second.guid() || !sought.contains(period.when.from)) continue;
      sought.to = period.when.from;
      rejoin = is_broadcast(group.mgid) ? &period : nullptr;
    }
  }
  return rejoin;
}

void report_netdev(const DroppingNetdev& netdev, const Analysis& analysis, Conclusions& out) {
  // Of each group, the most that one place missed.
  std::map<Gid, uint64_t> missed;
  std::map<Gid, std::vector<Evidence>> evidence;
  for (const Tally& lost : tally(analysis, Outcome::missing, kSenderDrop)) {
    uint64_t count = 0;
    for (const Row* row : lost.rows) {
      if (dropped_during(netdev, analysis.streams[row->stream])) count += row->causes.of(kSenderDrop);
    }
    if (count == 0 || count <= missed[lost.mgid]) continue;
    missed[lost.mgid] = count;
    evidence[lost.mgid] = lost.evidence;
  }
  for (const auto& [mgid, count] : missed) {
    Finding finding{.code = kSenderDrop,
                    .confidence = Confidence::likely,
                    .summary = fmt::format("{} of {} dropped {} for {} instead of sending", netdev.name,
                                           analysis.points[netdev.point].name, counted(count, "datagram"),
                                           group_text(mgid)),
                    .fix = netdev.ipoib
                               ? kJoinFirst
                               : "check the netdev's link and MTU, and its driver's counters in `ethtool -S`",
                    .mgid = mgid,
                    .point = netdev.point,
                    .count = count,
                    .evidence = evidence[mgid]};
    cite(finding, netdev.drops, "tx_dropped");
    if (const MemberPeriod* rejoin = rejoin_after(*finding.when, netdev.point, mgid, analysis)) {
      finding.summary += ", while it was out of IPoIB's broadcast group";
      finding.evidence.push_back({rejoin->began_at, "its port joins the broadcast group again"});
      finding.fix =
          "look in the SM's log for a restart, a failover or a link flap at that time: IPoIB sends no "
          "multicast until it has joined again";
    }
    out.findings.push_back(std::move(finding));
  }
}

// Where no receiver was watched, the ledger cannot tell whether the drops were the stream's.
void ask_about_netdev(const DroppingNetdev& netdev, const Analysis& analysis, Conclusions& out) {
  for (const Stream& stream : analysis.streams) {
    if (!stream.group_port || stream.sender_point != netdev.point || stream.sightings.size() > 1) continue;
    const uint64_t dropped = total_of(netdev.drops, stream.when);
    if (dropped == 0) continue;
    out.open_questions.push_back(
        {fmt::format("{} of {} dropped {} while it was sending to {}: were they the stream's?", netdev.name,
                     analysis.points[netdev.point].name, counted(dropped, "packet"), group_text(stream)),
         "capture at a receiver too"});
    return;
  }
}

}  // namespace

void diagnose_socket(const Analysis& analysis, Conclusions& out) {
  const SocketState& state = *analysis.state<SocketState>();
  for (const DroppingSocket& socket : state.sockets) report_socket(socket, analysis, out);
  report_pending_joins(analysis, out);
  for (const DroppingNetdev& netdev : state.netdevs) {
    const size_t before = out.findings.size();
    report_netdev(netdev, analysis, out);
    if (out.findings.size() == before) ask_about_netdev(netdev, analysis, out);
  }
}

}  // namespace mcscope::analyzer
