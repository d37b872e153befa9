#include "analyzer/overview/folds.hpp"

#include <fmt/core.h>

#include <set>

#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

bool has_recording(const Analysis& analysis, const std::vector<PlaceId>& places, const Interval& when) {
  return std::ranges::any_of(places,
                             [&](PlaceId place) { return analysis.places[place].watched.overlaps(when); });
}

std::vector<PointResult> point_results(const Analysis& analysis, const Scope& scope,
                                       std::span<const StreamId> streams) {
  std::vector<PointResult> results(analysis.points.size());
  std::vector<std::optional<Row>> arriving(analysis.places.size());
  Interval sending{kForever, kAlways};
  for (const StreamId stream : streams) {
    sending = sending.with(analysis.streams[stream].when);
    const bool compared = is_compared(analysis, stream);
    for (const Row& row : rows_of(analysis, stream)) {
      const Row& counts = scope.figures_of(analysis, row);
      const bool leaving = is_leaving(analysis, row);
      results[analysis.places[row.place].point].sends |= leaving;
      if (leaving && faults_of(counts) == 0) continue;
      results[analysis.places[row.place].point].compared |= compared;
      if (!arriving[row.place]) arriving[row.place].emplace();
      add_figures(*arriving[row.place], counts);
    }
  }
  std::vector<std::vector<PlaceId>> places(analysis.points.size());
  for (PlaceId place = 0; place < analysis.places.size(); ++place)
    places[analysis.places[place].point].push_back(place);
  for (PointId point = 0; point < results.size(); ++point) {
    PointResult& result = results[point];
    result.place = point;
    for (const PlaceId place : places[point]) {
      const std::optional<Row>& counts = arriving[place];
      if (!counts || (result.receives && !is_worse_place(*counts, result.counts))) continue;
      result.place = place;
      result.counts = *counts;
      result.receives = true;
    }
    result.outcome = worst_outcome(result.counts, result.compared);
    if (!result.receives && !result.sends && !streams.empty() &&
        !has_recording(analysis, places[point], sending))
      result.outcome = Outcome::unknown;
  }
  return results;
}

// Captures start and stop a little apart, which is not the same as one that saw next to nothing.
auto likeness_of(const Analysis& analysis, const PointResult& result, std::span<const uint32_t> incidents) {
  std::set<IncidentKey> keys;
  for (const uint32_t incident : result.incidents)
    keys.insert(key_of_incident(analysis, incidents, incident));
  const Row& counts = result.counts;
  return std::tuple(std::move(keys), result.outcome, analysis.places[result.place].kind,
                    std::array{result.sends, result.receives, counts.duplicated != 0, counts.reordered != 0,
                               counts.unknown != 0, counts.unknown > counts.sent / 10});
}

}  // namespace

IncidentKey key_of_incident(const Analysis& analysis, std::span<const uint32_t> incidents,
                            uint32_t incident) {
  const size_t rank = std::ranges::lower_bound(incidents, incident) - incidents.begin();
  return {analysis.incidents[incident].code, std::min(rank, kIncidentsToldApart)};
}

Folds fold_points(const Analysis& analysis, const Scope& scope, std::span<const StreamId> streams,
                  std::span<const uint32_t> incidents) {
  Folds folds{point_results(analysis, scope, streams)};
  for (const uint32_t id : incidents) {
    if (analysis.incidents[id].severity == Severity::info) continue;
    for (const PointId point : scope.points_of(analysis, id)) folds.results[point].incidents.push_back(id);
  }
  std::vector<PointId> points = scope.points;
  const bool few = points.size() <= kMostUnfolded;
  if (!few) {
    std::ranges::stable_sort(points, std::greater{}, [&](PointId point) {
      const PointResult& result = folds.results[point];
      return std::tuple(result.sends && !result.receives, badness_of(result.counts), result.incidents.size());
    });
  }
  std::map<decltype(likeness_of(analysis, {}, {})), size_t> known;
  for (const PointId point : points) {
    PointResult& result = folds.results[point];
    const size_t next = folds.points.size();
    result.fold =
        few ? next : known.try_emplace(likeness_of(analysis, result, incidents), next).first->second;
    if (result.fold == next) folds.points.emplace_back();
    folds.points[result.fold].push_back(point);
  }
  for (std::vector<PointId>& fold : folds.points) std::ranges::sort(fold);
  return folds;
}

PointId Folds::worst_of(std::span<const PointId> of) const {
  return std::ranges::max(of, {}, [&](PointId point) { return badness_of(results[point].counts); });
}

std::string Folds::result_text(const Analysis& analysis, std::span<const PointId> of) const {
  const PointResult& first = results[of.front()];
  if (!first.receives) {
    return first.sends ? "sends" : first.outcome == Outcome::unknown ? "not recorded" : "saw none of it";
  }
  std::string text;
  const auto add = [&](uint64_t Row::*part, const char* word) {
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (const PointId point : of) {
      least = std::min(least, results[point].counts.*part);
      most = std::max(most, results[point].counts.*part);
    }
    if (most == 0) return;
    text += fmt::format("{}{}{} {}", text.empty() ? "" : ", ", least == most ? "" : grouped(least) + " to ",
                        grouped(most), word);
  };
  add(&Row::missing, "missing");
  add(&Row::duplicated, "duplicated");
  add(&Row::reordered, "reordered");
  add(&Row::unknown, "unknown");
  const PlaceKind kind = analysis.places[first.place].kind;
  if (!text.empty() && kind == PlaceKind::qp) text += " at a QP";
  if (!text.empty() && kind == PlaceKind::socket) text += " at a socket";
  if (text.empty()) add(&Row::received, first.compared ? "received" : "seen, not compared");
  return !text.empty() ? text : first.counts.sent == 0 ? "nothing sent" : "not a member";
}

std::string FoldedRow::text() const { return (same ? "at each of " : "the worst of ") + grouped(points); }

std::vector<FoldedRow> fold_rows(const Analysis& analysis, const Scope& scope, const Folds& folds,
                                 StreamId stream) {
  std::vector<FoldedRow> folded(folds.points.size());
  const auto badness = [&](const Row& row) { return badness_of(scope.figures_of(analysis, row)); };
  const auto only_sends = [&](const Row& row) {
    return is_leaving(analysis, row) && faults_of(scope.figures_of(analysis, row)) == 0;
  };
  const std::span<const Row> rows = rows_of(analysis, stream);
  for (auto first = rows.begin(), end = first; first != rows.end(); first = end) {
    const PointId point = analysis.places[first->place].point;
    end = std::find_if(first, rows.end(),
                       [&](const Row& row) { return analysis.places[row.place].point != point; });
    if (!std::ranges::binary_search(scope.points, point)) continue;
    const Row& worst = scope.worst_of(analysis, {first, end});
    FoldedRow& sum = folded[folds.results[point].fold];
    // The sender counts only in a fold without a receiver.
    if (sum.worst != nullptr && only_sends(worst)) continue;
    if (sum.worst != nullptr && only_sends(*sum.worst)) sum = {};
    if (sum.points++ == 0) sum.worst = &worst;
    sum.same &= same_figures(scope.figures_of(analysis, worst), scope.figures_of(analysis, *sum.worst));
    if (badness(worst) > badness(*sum.worst)) sum.worst = &worst;
  }
  return folded;
}

}  // namespace mcscope::analyzer
