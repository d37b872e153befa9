#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/diagnose/diagnose.hpp"
#include "analyzer/diagnose/tally.hpp"
#include "analyzer/model/socket.hpp"
#include "wire/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr Code kSocketDrop = "socket-drop";
constexpr Code kSenderDrop = "sender-drop";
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

  Finding finding{.code = kSocketDrop, .severity = Severity::error, .point = socket.point};
  if (offered.groups.size() == 1) finding.mgid = *offered.groups.begin();
  finding.count = cite(finding, socket.drops, "the socket's drop counter");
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
        "The socket is bound to any address, so its count includes unicast and every group on that port.");
    if (finding.count > offered.packets) finding.confidence = Confidence::possible;
  }
  if (socket.overflow) {
    finding.summary += ", whose buffer was full";
    finding.fix =
        "read the socket faster, or enlarge its buffer with SO_RCVBUF after raising net.core.rmem_max";
    if (socket.most_queued > 0)
      finding.details.push_back(
          fmt::format("Up to {} were seen waiting in its buffer.", counted(socket.most_queued, "byte")));
  } else {
    finding.severity = Severity::warning;
    finding.fix = "its buffer had room: check the program's socket filter, and `nstat` for UdpInCsumErrors";
  }
  if (socket.dropped_before > 0)
    finding.details.push_back(
        fmt::format("It had dropped {} before the recording began.", grouped(socket.dropped_before)));
  out.findings.push_back(std::move(finding));
}

void report_netdev(const DroppingNetdev& netdev, const Analysis& analysis, Conclusions& out) {
  // Of each group, the most that one place missed.
  std::map<Gid, uint64_t> missed;
  std::map<Gid, std::vector<Evidence>> evidence;
  for (const Tally& lost : tally(analysis, Outcome::missing, kSenderDrop)) {
    uint64_t count = 0;
    for (const Row* row : lost.rows) {
      if (analysis.streams[row->stream].sender_point == netdev.point) count += row->causes.at(kSenderDrop);
    }
    if (count == 0 || count <= missed[lost.mgid]) continue;
    missed[lost.mgid] = count;
    evidence[lost.mgid] = lost.evidence;
  }
  for (const auto& [mgid, count] : missed) {
    Finding finding{.code = kSenderDrop,
                    .severity = Severity::error,
                    .confidence = Confidence::likely,
                    .summary = fmt::format("{} of {} dropped {} for {} instead of sending", netdev.name,
                                           analysis.points[netdev.point].name, counted(count, "datagram"),
                                           group_text(mgid)),
                    .fix = netdev.ipoib
                               ? "join the group from the sender before it sends: IPoIB keeps only 3 packets "
                                 "while its own join is pending"
                               : "check the netdev's link and MTU, and its driver's counters in `ethtool -S`",
                    .mgid = mgid,
                    .point = netdev.point,
                    .count = count,
                    .evidence = evidence[mgid]};
    cite(finding, netdev.drops, "tx_dropped");
    out.findings.push_back(std::move(finding));
  }
}

// Where no receiver was watched, the ledger cannot tell whether the drops were the stream's.
void ask_about_netdev(const DroppingNetdev& netdev, const Analysis& analysis, Conclusions& out) {
  for (const Stream& stream : analysis.streams) {
    if (!stream.group_port || stream.sender_point != netdev.point || stream.sightings.size() > 1) continue;
    uint64_t dropped = 0;
    for (const KernelDrops& rise : netdev.drops) dropped += rise.when.overlaps(stream.when) ? rise.count : 0;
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
  if (!analysis.sockets) return;
  for (const DroppingSocket& socket : analysis.sockets->sockets) report_socket(socket, analysis, out);
  for (const DroppingNetdev& netdev : analysis.sockets->netdevs) {
    const size_t before = out.findings.size();
    report_netdev(netdev, analysis, out);
    if (out.findings.size() == before) ask_about_netdev(netdev, analysis, out);
  }
}

std::vector<Explanation> socket_explanations() {
  return {
      {kSocketDrop, "Host", "The kernel dropped datagrams at a UDP socket",
       "The datagrams reached the host, so its row in the ledger is complete, but the program never got "
       "them. Nearly always the socket's receive buffer was full because the program did not read in time. "
       "Each socket has a buffer of its own, so another program on the host may have got everything.\n\n"
       "`mcscope capture` reads every UDP socket's drop counter ten times a second. The count is the "
       "kernel's. For a socket that is bound to its group it is exact; one that is bound to any address also "
       "counts unicast and other groups on its port. If the host counted no overflow meanwhile, the finding "
       "is a warning: a socket filter and a bad checksum raise the same counter.\n\n"
       "Read faster, for example with recvmmsg on a thread that does nothing else. To ride out bursts, raise "
       "net.core.rmem_max and then set SO_RCVBUF: the kernel silently cuts the request to that limit."},
      {kSenderDrop, "Host", "The sender's netdev dropped datagrams instead of sending them",
       "A capture on the sender sees a datagram before the driver does, so it looks sent, yet it never left "
       "the host. IPoIB does this at the start of a stream: it must first join the group, and keeps only 3 "
       "packets while it waits for the subnet manager.\n\n"
       "It is recognised when messages reached no receiver, and the sender's tx_dropped rose at that time by "
       "at least their number. That counter covers all kinds of packets, so the cause is likely, not "
       "proven.\n\n"
       "On IPoIB, have the sender join the group, or send it a few datagrams that may be lost, before the "
       "first one that matters. Elsewhere check the link, the MTU and the driver's counters."}};
}

}  // namespace mcscope::analyzer
