// fabric-loss and corrupt-packet, and the losses that nothing explains.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/kinds.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/path/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// Names the points that lost none of a tally's streams. Many points lose of the same few.
class Unharmed {
 public:
  explicit Unharmed(const Analysis& analysis) : analysis_(analysis) {}

  const std::string& of(const Tally& tally) {
    std::vector<StreamId> streams;
    for (const Row* row : tally.rows) streams.push_back(row->stream);
    const auto [known, added] = texts_.try_emplace(streams);
    if (!added) return known->second;
    std::map<PlaceId, size_t> whole;  // of how many of the streams
    for (const StreamId stream : streams) {
      for (const Row& row : rows_of(analysis_, stream)) whole[row.place] += row.received == row.sent;
    }
    std::vector<PointId> points;
    for (const auto& [place, count] : whole) {
      if (count == streams.size() && analysis_.places[place].kind == PlaceKind::wire) points.push_back(place);
    }
    return known->second = points_text(analysis_, points);
  }

 private:
  const Analysis& analysis_;
  std::map<std::vector<StreamId>, std::string> texts_;
};

void fabric_loss(const Analysis& analysis, Conclusions& out) {
  Unharmed unharmed(analysis);
  for (const Tally& lost : tally(analysis, Outcome::missing, kFabricLoss)) {
    if (!speaks_for_itself(analysis, *lost.rows[0])) continue;
    const Place& place = analysis.places[lost.place];
    const std::string name = analysis.place_name(lost.place);
    const bool nothing_came =
        std::all_of(lost.rows.begin(), lost.rows.end(), [](const Row* row) { return row->received == 0; });
    const bool assumed = std::any_of(lost.rows.begin(), lost.rows.end(), [&](const Row* row) {
      return analysis.streams[row->stream].numbering == Numbering::psn &&
             std::any_of(row->spans.begin(), row->spans.end(), [](const Span& span) { return span.unseen; });
    });
    const Confidence confidence = place.kind == PlaceKind::mirror  ? Confidence::possible
                                  : place.counts_drops && !assumed ? Confidence::proven
                                                                   : Confidence::likely;
    Finding finding = finding_from(analysis, lost, kFabricLoss, confidence);
    finding.summary = fmt::format("{} missed {} of {} to {}", name, grouped(lost.count),
                                  counted(lost.sent, "message"), group_text(lost.mgid));
    finding.fix = fmt::format("check the links and switch ports on the way to {} for discards and errors",
                              analysis.points[place.point].name);
    if (nothing_came) {
      finding.fix = fmt::format(
          "check that the switches forward this group to {}: snooping, VLAN, multicast routing and the "
          "sender's TTL",
          analysis.points[place.point].name);
      for (const Membership& membership : lost.rows[0]->memberships) {
        if (!membership.evidence.note.empty() && finding.evidence.size() < 6)
          finding.evidence.push_back(membership.evidence);
      }
    }
    if (const std::string& others = unharmed.of(lost); !others.empty())
      finding.details.push_back(fmt::format("{} saw all that was sent", others));
    if (place.kind == PlaceKind::mirror) {
      finding.details.emplace_back(
          "a mirror QP shares its adapter's drops, so the adapter may have lost them instead");
    } else if (!place.counts_drops) {
      finding.details.push_back(
          fmt::format("{}'s file cannot say whether the capture itself dropped packets", name));
    }
    out.findings.push_back(std::move(finding));
  }
}

void corrupt_packets(const Analysis& analysis, Conclusions& out) {
  std::map<std::pair<Gid, PlaceId>, Finding> findings;
  for (const Row& row : analysis.rows) {
    if (row.corrupt == 0) continue;
    const Stream& stream = analysis.streams[row.stream];
    Finding& finding = findings[{stream.mgid, row.place}];
    finding.count += row.corrupt;
    if (finding.evidence.size() < 4)
      finding.evidence.push_back(
          {row.first_corrupt, fmt::format("the first message from {} whose copy there has a wrong {}",
                                          sender_text(stream), stream.qpn ? "ICRC" : "UDP checksum")});
    for (const Span& span : row.spans) {
      if (span.cause == kCorruptPacket) finding.when = {finding.when.value_or(span.when).from, span.when.to};
    }
  }
  for (auto& [key, finding] : findings) {
    finding.code = kCorruptPacket;
    finding.severity = Severity::error;
    finding.confidence = Confidence::proven;
    finding.mgid = key.first;
    finding.point = analysis.places[key.second].point;
    finding.summary = fmt::format("{} to {} reached {} damaged", counted(finding.count, "message"),
                                  group_text(key.first), analysis.place_name(key.second));
    finding.fix =
        "look for a device on the way that alters packets, such as a failing switch or address translation";
    out.findings.push_back(std::move(finding));
  }
}

// Saying so is better than a wrong cause.
void unexplained(const Analysis& analysis, Conclusions& out) {
  for (const Outcome outcome : {Outcome::missing, Outcome::duplicated}) {
    for (const Tally& sum : tally(analysis, outcome, kUnexplained)) {
      const bool at_port =
          speaks_for_itself(analysis, *sum.rows[0]) && analysis.places[sum.place].kind != PlaceKind::qp;
      const bool port_watched = !speaks_for_itself(analysis, *sum.rows[0]);
      Finding finding = finding_from(analysis, sum, kUnexplained, Confidence::likely);
      const std::string name = analysis.place_name(sum.place);
      finding.summary =
          outcome == Outcome::missing
              ? fmt::format("{} missed {} of {} to {}, and the evidence does not say why", name,
                            grouped(sum.count), counted(sum.sent, "message"), group_text(sum.mgid))
              : fmt::format("{} got {} of messages to {}, and the evidence does not say why", name,
                            counted(sum.count, "extra copy", "extra copies"), group_text(sum.mgid));
      finding.fix =
          at_port ? "they were not seen leaving the sender; record it with mcscope run and mcscope capture"
          : port_watched
              ? "record the host's counters and attaches beside the program, with mcscope capture as root"
              : fmt::format(
                    "run mcscope capture on {} beside the program, to see whether they reach the port",
                    analysis.point_of(sum.place).name);
      out.findings.push_back(std::move(finding));
    }
  }
}

}  // namespace

void diagnose_losses(const Analysis& analysis, Conclusions& out) {
  fabric_loss(analysis, out);
  corrupt_packets(analysis, out);
  unexplained(analysis, out);
}

}  // namespace mcscope::analyzer
