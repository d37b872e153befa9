// capture-loss and capture-duplicate.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/recording/domain.hpp"
#include "base/text.hpp"
#include "wire/events/failure_reasons.hpp"

namespace mcscope::analyzer {
namespace {

Finding loss_at(const Analysis& analysis, PlaceId id, const std::vector<const BlindInterval*>& blind,
                uint64_t dropped, uint64_t unknown) {
  const Place& place = analysis.places[id];
  Finding finding{.code = kCaptureLoss,
                  .confidence = Confidence::proven,
                  .point = place.point,
                  .qpn = place.qpn,
                  .count = dropped != 0 ? dropped : unknown};
  const std::string name = analysis.place_name(id);
  finding.summary = dropped != 0
                        ? fmt::format("the capture at {} dropped {}", name, counted(dropped, "packet"))
                        : fmt::format("the capture at {} is incomplete", name);
  if (unknown != 0)
    finding.summary += fmt::format(", so the fate of {} there is unknown", counted(unknown, "message"));
  const bool bypassed = std::ranges::any_of(
      blind, [](const BlindInterval* each) { return each->reason.starts_with(wire::kBondBypassed); });
  finding.fix = fmt::format("capture again {}; nothing here says that the network lost them",
                            bypassed ? "on the bond itself, or on each of its members"
                                     : "with --group, --headers-only or a faster disk");
  for (const BlindInterval* interval : blind) {
    if (finding.evidence.size() == 4) break;
    const std::string length = duration_text(interval->when.to - interval->when.from);
    finding.evidence.push_back(
        {interval->at,
         interval->count.value_or(0) != 0
             ? fmt::format("{}: {} within {}", interval->reason, grouped(*interval->count), length)
             : fmt::format("{}: blind for {}", interval->reason, length)});
    finding.when = {finding.when.value_or(interval->when).from, blind.back()->when.to};
  }
  return finding;
}

void capture_loss(const Analysis& analysis, Conclusions& out) {
  std::vector<uint64_t> unknown(analysis.places.size());
  std::vector<const Span*> example(analysis.places.size());
  for (const Row& row : analysis.rows) {
    for (const Span& span : row.spans) {
      if (span.outcome != Outcome::unknown || span.cause != Reason::capture_loss) continue;
      unknown[row.place] += span.messages;
      if (example[row.place] == nullptr) example[row.place] = &span;
    }
  }
  // A program's QPs share its recording's blind intervals.
  std::set<FrameRef> reported;
  for (PlaceId id = 0; id < analysis.places.size(); ++id) {
    std::vector<const BlindInterval*> blind;
    uint64_t dropped = 0;
    for (const BlindInterval& interval : analysis.places[id].blind) {
      const bool of_record = interval.count.value_or(0) != 0 && interval.at.frame != 0;
      if (of_record && !reported.insert(interval.at).second && unknown[id] == 0) continue;
      blind.push_back(&interval);
      dropped += interval.count.value_or(0);
    }
    if (dropped == 0 && unknown[id] == 0) continue;
    const auto on_another_port = [](const BlindInterval* one) {
      return one->reason.starts_with(wire::kPortMissed);
    };
    if (dropped == 0 && std::ranges::any_of(blind, on_another_port)) continue;  // that is capture-missing
    Finding finding = loss_at(analysis, id, blind, dropped, unknown[id]);
    const bool nothing_at_stake = analysis.streams.empty() && analysis.checked.empty();
    if (nothing_at_stake) finding.severity = Severity::info;
    if (blind.empty()) {
      finding.evidence.push_back(
          {example[id]->frame, "this message passed that port, yet its capture lacks it"});
      finding.fix =
          "check the capture's filter and interface; libpcap does not see RDMA traffic that an adapter "
          "offloads";
    }
    out.findings.push_back(std::move(finding));
  }
}

void capture_duplicates(const Analysis& analysis, Conclusions& out) {
  std::map<PlaceId, Finding> by_place;
  for (const Row& row : analysis.rows) {
    if (row.capture_duplicates == 0) continue;
    Finding& finding = by_place[row.place];
    if (finding.count == 0)
      finding.evidence.push_back(
          {row.first_capture_duplicate, "the same packet by another interface, direction or tag"});
    finding.count += row.capture_duplicates;
  }
  for (auto& [place, finding] : by_place) {
    finding.code = kCaptureDuplicate;
    finding.point = analysis.places[place].point;
    finding.summary = fmt::format("the capture at {} shows {} more than once on their way through the host",
                                  analysis.place_name(place), counted(finding.count, "packet"));
    finding.fix = "nothing: they are counted once. Capture on one interface to avoid them";
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace

void diagnose_capture(const Analysis& analysis, Conclusions& out) {
  capture_loss(analysis, out);
  capture_duplicates(analysis, out);
}

}  // namespace mcscope::analyzer
