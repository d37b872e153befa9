#include "analyzer/attribute/link_incidents.hpp"

#include <map>

#include "analyzer/core/domain.hpp"
#include "base/sorted.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostCited = 3;

// With its alternatives, if one link explains the whole incident.
std::optional<Location> link_of(const Analysis& analysis, const Incident& incident) {
  if (incident.basis != Incident::Basis::same_messages) return std::nullopt;
  for (const auto& domain : analysis.domains) {
    if (const auto suspect = domain->locate(incident))
      return suspect->where.is_link() && suspect->parts.empty() ? std::optional(suspect->where)
                                                                : std::nullopt;
  }
  return std::nullopt;
}

// Calls `visit` with the point and each of its spans that may be of this incident.
template <class Visit>
void for_each_span(const Analysis& analysis, const Incident& incident, Visit visit) {
  for (const StreamId stream : incident.streams) {
    for (const Row& row : rows_of(analysis, stream)) {
      const PointId point = analysis.places[row.place].point;
      if (!std::ranges::binary_search(incident.points, point)) continue;
      for (const Span& span : row.spans) {
        if (span.cause == incident.code && span.when.overlaps(incident.when.value_or(Interval{})))
          visit(point, span);
      }
    }
  }
}

// For each point behind the link, the times in which nothing came through to it.
using Outages = std::map<PointId, IntervalSet>;

Outages outages_of(const Analysis& analysis, const Incident& incident) {
  Outages outages;
  for_each_span(analysis, incident, [&](PointId point, const Span& span) {
    IntervalSet& own = outages[point];
    if (span.stretches == 1) own.add(span.between);
  });
  return outages;
}

// Other links fit `open` too, so it counts for this one only if that was out at each of its losses.
bool explains(const Analysis& analysis, const Outages& outages, const Incident& open) {
  bool all = !outages.empty();
  for_each_span(analysis, open, [&](PointId /*point*/, const Span& span) {
    all = all &&
          std::ranges::all_of(outages, [&](const auto& entry) { return entry.second.covers(span.when); });
  });
  return all;
}

// In one stream, the shared messages have shown already that the two are different faults.
bool share_a_stream(const Incident& one, const Incident& other) {
  return std::ranges::any_of(
      other.streams, [&](StreamId stream) { return std::ranges::binary_search(one.streams, stream); });
}

void absorb(Incident& all, const Incident& more) {
  all.partly_shared |= more.partly_shared || all.points != more.points;
  all.count += more.count;
  if (more.when) all.when = all.when.value_or(*more.when).with(*more.when);
  unite(all.points, more.points);
  unite(all.streams, more.streams);
  unite(all.spared, more.spared);
  std::erase_if(all.spared, [&](PointId point) { return std::ranges::binary_search(all.points, point); });
  if (all.evidence.size() < kMostCited && !more.evidence.empty()) all.evidence.push_back(more.evidence[0]);
  for (const std::string& detail : more.details) {
    if (std::ranges::count(all.details, detail) == 0) all.details.push_back(detail);
  }
}

}  // namespace

std::vector<Incident> merge_by_link(const Analysis& analysis, std::vector<Incident> incidents) {
  if (analysis.streams.size() < 2 || incidents.size() < 2) return incidents;
  std::map<Location::Key, std::vector<size_t>> on_link;
  std::vector<std::pair<size_t, std::vector<Location>>> open;
  for (size_t index = 0; index < incidents.size(); ++index) {
    std::optional<Location> link = link_of(analysis, incidents[index]);
    if (link && link->alternatives.empty()) {
      on_link[link->key()].push_back(index);
    } else if (link) {
      open.emplace_back(index, link->alternatives).second.push_back(*link);
    }
  }
  std::map<size_t, Outages> outages;  // by incident
  for (const auto& [index, candidates] : open) {
    std::vector<std::vector<size_t>*> fitting;
    for (const Location& candidate : candidates) {
      const auto known = on_link.find(candidate.key());
      if (known == on_link.end()) continue;
      const auto [own, added] = outages.try_emplace(known->second[0]);
      if (added) own->second = outages_of(analysis, incidents[own->first]);
      if (explains(analysis, own->second, incidents[index])) fitting.push_back(&known->second);
    }
    if (fitting.size() == 1) fitting[0]->push_back(index);
  }

  for (const auto& [link, members] : on_link) {
    Incident all = incidents[members[0]];
    std::vector<size_t> added;
    for (const size_t index : std::span(members).subspan(1)) {
      if (share_a_stream(all, incidents[index])) continue;
      absorb(all, incidents[index]);
      added.push_back(index);
    }
    const auto found = added.empty() ? std::nullopt : link_of(analysis, all);
    if (!found || found->key() != link || !found->alternatives.empty()) continue;
    incidents[members[0]] = std::move(all);
    for (const size_t index : added) incidents[index].points.clear();
  }
  std::erase_if(incidents, [](const Incident& incident) { return incident.points.empty(); });
  return incidents;
}

}  // namespace mcscope::analyzer
