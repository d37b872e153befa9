#include "analyzer/domains/ip/findings.hpp"

#include <fmt/core.h>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/ip/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::ip {
namespace {

void diagnose_counted(const Analysis& analysis, const Cuts& cuts, const FindingKind& kind, Conclusions& out) {
  for (const Tally& lost : tally(analysis, Outcome::missing, kind)) {
    const Row& row = *lost.rows[0];
    if (!speaks_for_itself(analysis, row)) continue;
    Finding finding = finding_from(analysis, lost, kind, Confidence::likely);
    finding.summary = fmt::format("{} missed {} of {} to {}", analysis.place_name(lost.place),
                                  grouped(lost.count), counted(lost.sent, "message"), group_text(lost.mgid));
    const Span& first = *std::ranges::find(row.spans, Code(kind), &Span::cause);
    const FeedGap outage =
        outage_of(analysis.streams[row.stream], *finding.point, first.when.from, first.between);
    if (const auto cut = cuts.explain(outage)) finding.summary += ": " + cuts.describe(*cut, outage, finding);
    out.findings.push_back(std::move(finding));
  }
}

// Of each group at each wire, the row whose stream was the last to arrive.
std::vector<const Row*> last_heard(const Analysis& analysis) {
  std::map<std::pair<Gid, PlaceId>, std::pair<Time, const Row*>> last;
  for (const Row& row : analysis.rows) {
    const Stream& stream = analysis.streams[row.stream];
    const Stream::Sighting* seen = sighting_at(stream, row.place);
    if (seen == nullptr || analysis.places[row.place].kind != PlaceKind::wire || !is_switched_as_ip(stream))
      continue;
    auto& known = last.try_emplace({stream.group, row.place}, seen->when.to, &row).first->second;
    if (seen->when.to > known.first) known = {seen->when.to, &row};
  }
  std::vector<const Row*> rows;
  rows.reserve(last.size());
  for (const auto& [key, known] : last) rows.push_back(known.second);
  return rows;
}

// No ledger counts what a capture misses alone, or what nobody is known to have wanted. A steady feed that
// stops just when the switch or router would stop it still tells.
std::optional<Finding> diagnose_stop(const Analysis& analysis, const Signalling& signalling, const Cuts& cuts,
                                     const Row& row) {
  constexpr uint64_t kSteady = 8;
  const Stream& stream = analysis.streams[row.stream];
  const Place& place = analysis.places[row.place];
  const Stream::Sighting& seen = *sighting_at(stream, row.place);
  const Duration pace = pace_of(stream, row.place);
  const Time last = seen.when.to;
  const bool goes_on_elsewhere = stream.when.to > last + 3 * pace + kSecond;
  const Interval silence{last, goes_on_elsewhere ? last : last + std::max(6 * pace, 5 * kSecond)};
  const bool judged = !row.spans.empty() && row.spans.back().between.to == kForever &&
                      row.spans.back().cause != Reason::membership_unknown &&
                      row.spans.back().cause != Reason::capture_off;
  const bool sender_stopped =
      !goes_on_elsewhere && stream.sender_point && sighting_at(stream, *stream.sender_point) != nullptr;
  const bool member = std::ranges::any_of(row.memberships, [&](const Membership& membership) {
    return membership.when.contains(silence.from) && membership.when.contains(silence.to);
  });
  if (judged || sender_stopped || stream.sender_point == place.point ||
      (seen.packets < kSteady && !goes_on_elsewhere) || (!member && !row.memberships.empty()) ||
      !place.watched.covers(silence) || !analysis.window.overlaps(silence) ||
      std::ranges::any_of(place.blind,
                          [&](const BlindInterval& blind) { return blind.when.overlaps(silence); }))
    return std::nullopt;

  const FeedGap outage{stream, place.point, last + 3 * pace, {last, kForever}, 3 * pace};
  const auto cut = cuts.explain(outage);
  if (!cut || (cut->report == nullptr && (!member || stream.sightings.size() > 1)) || cut->renewal != nullptr)
    return std::nullopt;
  if (cut->report != nullptr) {
    const Querier& querier = signalling.querier_of(place.point, stream.group);
    const Duration age = last - cut->report->time;
    const bool on_time = goes_on_elsewhere ? age <= 2 * querier.membership_lifetime()
                                           : age + outage.quiet >= 2 * querier.interval &&
                                                 age <= querier.membership_lifetime() + 5 * kSecond;
    if (!on_time) return std::nullopt;
  }
  const bool sure = member && cut->report != nullptr;
  Finding finding{
      .code = cut->code,
      .severity = sure ? Severity::error : Severity::warning,
      .confidence = sure ? Confidence::likely : Confidence::possible,
      .mgid = stream.mgid,
      .point = place.point,
      .when = Interval{last, goes_on_elsewhere ? stream.when.to : std::prev(place.watched.end())->to}};
  for (const Tally& unknown : goes_on_elsewhere
                                  ? tally(analysis, Outcome::unknown, Reason::membership_unknown)
                                  : std::vector<Tally>{}) {
    if (unknown.place != row.place || unknown.mgid != stream.mgid) continue;
    finding.count = unknown.count;
    finding.evidence = unknown.evidence;
  }
  const std::string reason = cuts.describe(*cut, {stream, place.point, last, outage.between}, finding);
  finding.summary = fmt::format("{} stopped getting {}: {}", analysis.place_name(row.place),
                                group_text(stream.mgid), reason);
  if (!goes_on_elsewhere)
    finding.details.emplace_back(
        "no capture shows that the sender went on; one at the sender would, and would count the loss");
  return finding;
}

}  // namespace

FeedGap outage_of(const Stream& stream, PointId point, Time time, const Interval& between) {
  return {stream, point, time, between, 8 * pace_of(stream, point)};
}

void diagnose_cuts(const Analysis& analysis, const Signalling& signalling, const Cuts& cuts,
                   Conclusions& out) {
  if (signalling.reports.empty() && signalling.queriers.empty() && signalling.leaves.empty() &&
      signalling.pim.empty())
    return;
  for (const FindingKind* kind : {&kQuerierAbsent, &kQueriesUnanswered, &kSnoopingLeave, &kPimPruned})
    diagnose_counted(analysis, cuts, *kind, out);
  for (const Row* row : last_heard(analysis)) {
    if (auto finding = diagnose_stop(analysis, signalling, cuts, *row))
      out.findings.push_back(std::move(*finding));
  }
}

}  // namespace mcscope::analyzer::ip
