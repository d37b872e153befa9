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
    const FeedGap gap =
        gap_of(analysis.streams[row.stream], *finding.point, first.when.from, first.unseen, first.between);
    if (const auto cut = cuts.explain(gap)) finding.summary += ": " + cuts.describe(*cut, gap, finding);
    if (&kind == &kQuerierAbsent) {
      finding.summary =
          fmt::format("{}'s membership of {} expired for lack of queries, and it missed {}",
                      analysis.place_name(lost.place), group_text(lost.mgid), counted(lost.count, "message"));
    }
    out.findings.push_back(std::move(finding));
  }
}

// Of each group at each wire, the row whose stream was the last to arrive.
std::vector<const Row*> last_heard(const Analysis& analysis) {
  std::map<std::pair<Gid, PlaceId>, std::pair<Time, const Row*>> last;
  for (const Row& row : analysis.rows) {
    const Stream& stream = analysis.streams[row.stream];
    const Stream::Sighting* seen = stream.sighting_at(row.place);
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

// A time in which a wire got nothing of a stream.
struct Stop {
  Interval between;
  Duration pace = 0;
  Duration blur = 0;  // how much too wide `between` may be at each end
};

// After the last arrival; and, as far as the steps of its throughput show, the longest pause before that.
std::vector<Stop> stops_of(const Stream& stream, const Row& row) {
  const Stream::Sighting& seen = *stream.sighting_at(row.place);
  std::vector<Stop> stops{{{seen.when.to, kForever}, pace_of(stream, row.place)}};
  if (stream.sightings.size() > 1 || row.missing != 0 || seen.packets < 2) return stops;
  const Series& series = stream.throughput;
  Interval longest{0, 0};
  Time busy = kForever;
  Time from = series.start;
  for (const Series::Step& step : series.steps) {
    if (step.messages != 0 && from + series.step - std::min(busy, from) > longest.to - longest.from)
      longest = {std::min(busy, from), from + series.step};
    if (step.messages != 0) busy = from;
    from += series.step;
  }
  if ((longest.to - longest.from - 1) / 4 < series.step) return stops;  // four steps or fewer
  const Duration flowing = seen.when.to - seen.when.from - (longest.to - longest.from - 2 * series.step);
  const Duration pace = flowing / static_cast<Duration>(seen.packets - 1);
  stops.push_back({longest, std::min(pace, kSlowestPace), series.step});
  return stops;
}

// Whether the ledger has said what became of the messages after the last arrival.
bool is_judged(const Row& row) {
  if (row.spans.empty() || row.spans.back().between.to != kForever) return false;
  return row.spans.back().cause != Reason::membership_unknown &&
         row.spans.back().cause != Reason::capture_off;
}

// No ledger counts what a capture misses alone, or what nobody is known to have wanted. A steady feed that
// stops just when the switch or router would stop it still tells.
std::optional<Finding> diagnose_stop(const Analysis& analysis, const Signalling& signalling, const Cuts& cuts,
                                     const Row& row, const Stop& stop) {
  constexpr uint64_t kSteady = 8;
  const Stream& stream = analysis.streams[row.stream];
  const Place& place = analysis.places[row.place];
  const Time last = stop.between.from;
  const bool for_good = stop.between.to == kForever;
  const Duration quiet = 3 * stop.pace + stop.blur;
  const bool goes_on_elsewhere = for_good && stream.when.to > last + quiet + kSecond;
  const Interval silence{last, goes_on_elsewhere ? last : last + std::max(2 * quiet, 5 * kSecond)};
  const bool member = std::ranges::any_of(row.memberships, [&](const Membership& membership) {
    return membership.when.contains(silence.from) && membership.when.contains(silence.to);
  });
  const bool sender_captured = stream.sender_point && stream.sighting_at(*stream.sender_point) != nullptr;
  if (!goes_on_elsewhere && (sender_captured || row.received < kSteady || silence.to > stop.between.to))
    return std::nullopt;
  if ((for_good && is_judged(row)) || stream.sender_point == place.point ||
      (!member && !row.memberships.empty()) || !place.recorded_fully(silence) ||
      !analysis.window.overlaps(silence))
    return std::nullopt;

  const auto cut = cuts.explain({stream, place.point, last + quiet, stop.between, quiet});
  if (!cut || (for_good && cut->renewal != nullptr)) return std::nullopt;
  if (cut->report != nullptr) {
    const Querier& querier = signalling.querier_of(place.point, stream.group);
    const Duration age = last - cut->report->time;
    const bool on_time = goes_on_elsewhere ? age <= 2 * querier.membership_lifetime()
                                           : age + quiet >= 2 * querier.interval &&
                                                 age <= querier.membership_lifetime() + 5 * kSecond;
    if (!on_time) return std::nullopt;
  } else if (!member || stream.sightings.size() > 1) {
    return std::nullopt;
  }
  const bool sure = member && cut->report != nullptr;
  const Time end = !for_good           ? stop.between.to
                   : goes_on_elsewhere ? stream.when.to
                                       : std::prev(place.watched.end())->to;
  Finding finding{.code = cut->code,
                  .severity = sure ? Severity::error : Severity::warning,
                  .confidence = sure ? Confidence::likely : Confidence::possible,
                  .mgid = stream.mgid,
                  .point = place.point,
                  .when = Interval{last, end}};
  if (goes_on_elsewhere) {
    finding.count = row.spans.empty() ? 0 : row.spans.back().messages;
  } else {
    finding.details.emplace_back(
        "no capture shows that the sender went on; one at the sender would, and would count the loss");
  }
  const std::string reason = cuts.describe(*cut, {stream, place.point, last, stop.between}, finding);
  finding.summary = fmt::format("{} stopped getting {}: {}", analysis.place_name(row.place),
                                group_text(stream.mgid), reason);
  return finding;
}

}  // namespace

FeedGap gap_of(const Stream& stream, PointId point, Time first, bool unseen, const Interval& between) {
  const Duration quiet = 8 * pace_of(stream, point);
  const bool guessed = unseen && between.from != kAlways;
  return {stream, point, guessed ? std::min(between.from + quiet, between.to) : first, between, quiet};
}

void diagnose_cuts(const Analysis& analysis, const Signalling& signalling, const Cuts& cuts,
                   Conclusions& out) {
  if (signalling.reports.empty() && signalling.queriers.empty() && signalling.leaves.empty() &&
      signalling.pim.empty())
    return;
  for (const FindingKind* kind : {&kQuerierAbsent, &kQueriesUnanswered, &kSnoopingLeave, &kPimPruned})
    diagnose_counted(analysis, cuts, *kind, out);
  for (const Row* row : last_heard(analysis)) {
    for (const Stop& stop : stops_of(analysis.streams[row->stream], *row)) {
      auto finding = diagnose_stop(analysis, signalling, cuts, *row, stop);
      if (!finding) continue;
      out.findings.push_back(std::move(*finding));
      break;
    }
  }
}

}  // namespace mcscope::analyzer::ip
