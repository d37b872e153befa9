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

double sent_in(const Analysis& analysis, const Incident& incident) {
  uint64_t sent = 0;
  for (const StreamId stream : incident.streams) sent += analysis.streams[stream].sent;
  return static_cast<double>(sent);
}

// Other links fit `open` too, so it counts for this one only if that was then losing about as much.
bool explains(const Analysis& analysis, const Incident& known, const Incident& open) {
  const double expected =
      static_cast<double>(known.count) / sent_in(analysis, known) * sent_in(analysis, open);
  return known.when && open.when && open.when->from >= known.when->from - kSecond &&
         open.when->to <= known.when->to + kSecond && static_cast<double>(open.count) <= 4 * expected + 3;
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
  for (const auto& [index, candidates] : open) {
    std::vector<std::vector<size_t>*> fitting;
    for (const Location& candidate : candidates) {
      const auto known = on_link.find(candidate.key());
      if (known != on_link.end() && explains(analysis, incidents[known->second[0]], incidents[index]))
        fitting.push_back(&known->second);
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
