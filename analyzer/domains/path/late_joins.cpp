#include <fmt/core.h>

#include "analyzer/core/kinds.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/path/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

struct Lateness {
  Tally before;  // what the place did not get
  uint64_t after_asking = 0;
  std::optional<Evidence> join;
};

// Nothing came after the join, and that loss has a cause of its own.
bool never_took_effect(const Row& row, const Membership& join) {
  return !row.causes.contains(kLateJoin) &&
         std::any_of(row.spans.begin(), row.spans.end(), [&](const Span& span) {
           return span.outcome == Outcome::missing && span.when.to >= join.when.from &&
                  span.between.from < join.when.from && span.between.to == kForever;
         });
}

void add_lateness(const Analysis& analysis, const Row& row,
                  std::map<std::pair<Gid, PlaceId>, Lateness>& found) {
  const Stream& stream = analysis.streams[row.stream];
  const Place& place = analysis.places[row.place];
  const auto join = std::find_if(row.memberships.begin(), row.memberships.end(),
                                 [](const Membership& m) { return m.joined; });
  // A stream that was over before the join is simply not this receiver's.
  if (join == row.memberships.end() || join->when.from > stream.when.to) return;
  if (never_took_effect(row, *join)) return;
  const bool first_frame_is_the_join =
      join == row.memberships.begin() && place.watched.contains(join->when.from);
  for (const Span& span : row.spans) {
    const bool asked = span.cause == kLateJoin;
    const bool unwatched = span.cause == Reason::capture_off && first_frame_is_the_join &&
                           span.first_message == 0 && span.when.to <= join->when.from;
    if (!asked && !unwatched && span.cause != Reason::before_join) continue;
    Lateness& late =
        found.try_emplace({stream.mgid, row.place}, Lateness{{row.place, stream.mgid}}).first->second;
    if (late.before.rows.empty() || late.before.rows.back() != &row) late.before.rows.push_back(&row);
    late.before.count += span.messages;
    late.after_asking += asked ? span.messages : 0;
    late.before.when = late.before.when.with(span.when);
    if (!late.join && !join->evidence.note.empty()) late.join = join->evidence;
    if (late.before.evidence.size() >= 3) continue;
    late.before.evidence.push_back(
        {span.frame, fmt::format("{} from {}, sent {}", numbers_text(stream, span), sender_text(stream),
                                 asked ? "after the join was asked for" : "before the join")});
  }
}

}  // namespace

void diagnose_late_joins(const Analysis& analysis, Conclusions& out) {
  std::map<std::pair<Gid, PlaceId>, Lateness> found;
  for (const Row& row : analysis.rows) {
    if (row.received != row.sent) add_lateness(analysis, row, found);
  }
  for (const auto& [key, late] : found) {
    const PlaceId port = analysis.places[key.second].point;
    if (port != key.second && found.contains({key.first, port})) continue;
    Finding finding = finding_from(analysis, late.before, kLateJoin, Confidence::likely);
    if (late.after_asking != 0) finding.severity = Severity::warning;
    finding.summary = fmt::format("{} joined {} while it was already flowing, and did not get {}",
                                  analysis.place_name(key.second), group_text(key.first),
                                  counted(finding.count, "message"));
    if (late.join) finding.evidence.push_back(*late.join);
    if (late.after_asking != 0)
      finding.details.push_back(
          fmt::format("{} of them were sent after it had asked to join", grouped(late.after_asking)));
    finding.fix = "if it needs them, have the sender wait until its receivers have had a first message";
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace mcscope::analyzer
