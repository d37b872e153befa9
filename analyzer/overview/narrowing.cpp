#include "analyzer/overview/narrowing.hpp"

#include <set>
#include <utility>

#include "analyzer/core/tally.hpp"

namespace mcscope::analyzer {
namespace {

using PointsByIncident = std::map<uint32_t, std::set<PointId>>;

MessageSet::Range messages_of(const Span& span) {
  return {span.first_message, span.first_message + span.messages};
}

void narrow_findings(const Analysis& analysis, Scope& scope) {
  std::map<std::tuple<const FindingKind*, PointId, Gid>, bool> within;
  for (const Row& row : analysis.rows) {
    const bool shown = std::ranges::binary_search(scope.streams, row.stream);
    for (const Span& span : row.spans) {
      within[{span.cause.kind(), analysis.places[row.place].point, analysis.streams[row.stream].mgid}] |=
          shown && (scope.messages.empty() || scope.messages[row.stream].overlaps(messages_of(span)));
    }
  }
  std::erase_if(scope.findings, [&](uint32_t id) {
    const Finding& finding = analysis.findings[id];
    if (!finding.point || !finding.mgid) return false;
    const auto found = within.find({finding.code.kind(), *finding.point, *finding.mgid});
    return found != within.end() && !found->second;
  });
}

// Of one stream's messages in the scope, those that one kind of fault befell at a point, and those it spared.
struct Befallen {
  MessageSet hit;
  MessageSet spared;
  std::map<uint32_t, MessageSet> by_incident;
};

Befallen befallen_at(const Analysis& analysis, const Scope& scope, Code code, StreamId stream,
                     PointId point) {
  std::vector<MessageSet::Range> hit;
  std::vector<MessageSet::Range> not_spared;
  bool receives = false;
  for (const Row& row : rows_at(analysis, stream, point)) {
    if (analysis.places[row.place].kind == PlaceKind::socket || !speaks_for_itself(analysis, row)) continue;
    receives |= !is_leaving(analysis, row);
    for (const Span& span : row.spans) {
      const bool arrived = span.outcome == Outcome::duplicated || span.outcome == Outcome::reordered;
      if (span.cause == code) hit.push_back(messages_of(span));
      if (span.cause == code || !arrived) not_spared.push_back(messages_of(span));
    }
  }
  const MessageSet& shown = scope.messages[stream];
  return {MessageSet(std::move(hit)) & shown,
          receives ? shown - MessageSet(std::move(not_spared)) : MessageSet()};
}

// A point may lie behind several faulty links. A message is that of the widest which spared none of its
// points.
void add_points_within_time(const Analysis& analysis, const Scope& scope, StreamId stream,
                            std::vector<uint32_t> incidents, PointsByIncident& points) {
  const auto width_of = [&](uint32_t id) {
    const Incident& incident = analysis.incidents[id];
    return incident.basis == Incident::Basis::independent ? 1 : incident.points.size();
  };
  std::ranges::stable_sort(incidents, std::greater{}, width_of);
  std::map<std::pair<Code, PointId>, Befallen> all;
  for (const uint32_t id : incidents) {
    const Incident& incident = analysis.incidents[id];
    const bool overlaps = incident.when.value_or(Interval{}).overlaps(scope.when);
    MessageSet spared;
    for (const PointId point : incident.points) {
      const auto [entry, added] = all.try_emplace({incident.code, point});
      if (added) entry->second = befallen_at(analysis, scope, incident.code, stream, point);
      if (width_of(id) > 1) spared = spared | entry->second.spared;
    }
    for (const PointId point : incident.points) {
      Befallen& at = all[{incident.code, point}];
      MessageSet own = overlaps ? at.hit - spared : MessageSet();
      for (const auto& [other, messages] : at.by_incident) {
        if (width_of(other) > width_of(id)) own = own - messages;
      }
      if (!own.empty()) points[id].insert(point);
      at.by_incident[id] = std::move(own);
    }
  }
  // A message that fits none of them must not go without an incident.
  for (auto& [key, at] : all) {
    for (const auto& [id, messages] : at.by_incident) at.hit = at.hit - messages;
    if (at.hit.empty()) continue;
    for (const auto& [id, messages] : at.by_incident) points[id].insert(key.second);
  }
}

// Of the incidents that know their streams.
PointsByIncident traced_points(const Analysis& analysis, const Scope& scope) {
  PointsByIncident points;
  std::map<StreamId, std::vector<uint32_t>> by_stream;
  const auto is_shown = [&](StreamId stream) { return std::ranges::binary_search(scope.streams, stream); };
  for (uint32_t id = 0; id < analysis.incidents.size(); ++id) {
    const Incident& incident = analysis.incidents[id];
    if (scope.messages.empty() && std::ranges::all_of(incident.streams, is_shown)) {
      points[id] = {incident.points.begin(), incident.points.end()};
      continue;
    }
    for (const StreamId stream : incident.streams) {
      if (is_shown(stream)) by_stream[stream].push_back(id);
    }
  }
  for (const auto& [stream, incidents] : by_stream) {
    if (!scope.messages.empty()) {
      add_points_within_time(analysis, scope, stream, incidents, points);
      continue;
    }
    for (const uint32_t id : incidents) {
      const Code code = analysis.incidents[id].code;
      for (const PointId point : analysis.incidents[id].points) {
        for (const Row& row : rows_at(analysis, stream, point)) {
          if (row.causes.contains(code) || row.duplicate_causes.contains(code)) points[id].insert(point);
        }
      }
    }
  }
  return points;
}

// All but those whose findings all lie outside the scope.
std::set<PointId> points_left(const Analysis& analysis, const Scope& scope, const Incident& incident) {
  std::map<PointId, bool> kept;
  for (const size_t finding : incident.findings) {
    if (const auto point = analysis.findings[finding].point)
      kept[*point] |= std::ranges::binary_search(scope.findings, finding);
  }
  std::set<PointId> points;
  for (const PointId point : incident.points) {
    if (!kept.contains(point) || kept[point]) points.insert(point);
  }
  return points;
}

}  // namespace

void narrow_faults(const Analysis& analysis, Scope& scope) {
  narrow_findings(analysis, scope);
  PointsByIncident traced = traced_points(analysis, scope);
  const auto is_shown = [&](PointId point) { return std::ranges::binary_search(scope.points, point); };
  const auto is_kept = [&](size_t finding) { return std::ranges::binary_search(scope.findings, finding); };
  for (const uint32_t id : std::exchange(scope.incidents, {})) {
    const Incident& incident = analysis.incidents[id];
    if (std::ranges::none_of(incident.findings, is_kept)) continue;
    const std::set<PointId> points =
        incident.streams.empty() ? points_left(analysis, scope, incident) : traced[id];
    if (!incident.streams.empty() && std::ranges::none_of(points, is_shown)) continue;
    scope.incidents.push_back(id);
    // Those behind one link stay behind it.
    if (incident.basis != Incident::Basis::same_messages) scope.narrowed[id] = {points.begin(), points.end()};
  }
}

}  // namespace mcscope::analyzer
