// fabric-duplicate and reordered.
#include <fmt/core.h>

#include "analyzer/core/kinds.hpp"
#include "analyzer/core/lone_capture.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/path/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

void diagnose_copies_and_order(const Analysis& analysis, Conclusions& out) {
  for (const Tally& copies : tally(analysis, Outcome::duplicated, kFabricDuplicate)) {
    const Row& first = *copies.rows[0];
    if (!speaks_for_itself(analysis, first)) continue;
    const bool numbered = analysis.streams[first.stream].numbering != Numbering::content &&
                          analysis.places[copies.place].kind == PlaceKind::wire;
    Finding finding =
        finding_from(analysis, copies, kFabricDuplicate, numbered ? Confidence::proven : Confidence::likely);
    const std::string name = analysis.place_name(copies.place);
    finding.summary =
        fmt::format("{} got {} of the {} to {}", name, counted(copies.count, "extra copy", "extra copies"),
                    counted(copies.sent, "message"), group_text(copies.mgid));
    if (is_doubled_as_by_merge(analysis, first) && is_lone_and_unvouched(analysis, first)) {
      finding.confidence = Confidence::possible;
      finding.summary += ", unless its file was merged from several hosts' captures";
    }
    finding.evidence.insert(finding.evidence.begin(), {first.first_duplicate_original, "the first copy"});
    finding.fix = fmt::format(
        "look for a second path to {}: a loop, a port mirror, or a bond that receives on both ports",
        analysis.point_of(copies.place).name);
    out.findings.push_back(std::move(finding));
  }
  for (const Tally& late : tally(analysis, Outcome::reordered, kReordered)) {
    if (!speaks_for_itself(analysis, *late.rows[0])) continue;
    Finding finding = finding_from(analysis, late, kReordered, Confidence::likely);
    finding.summary = fmt::format("{} got {} of {} to {} out of order", analysis.place_name(late.place),
                                  grouped(late.count), counted(late.sent, "message"), group_text(late.mgid));
    finding.fix =
        "look for adaptive routing or per-packet load balancing on the way, or let the application reorder";
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace mcscope::analyzer
