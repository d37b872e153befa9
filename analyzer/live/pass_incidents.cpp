#include "analyzer/live/pass_incidents.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/bisect.hpp"
#include "analyzer/core/feed.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "analyzer/domains/recording/kinds.hpp"
#include "analyzer/ledger/ledger.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

std::string key_of(const Analysis& analysis, const Incident& incident,
                   const std::vector<std::string>& points) {
  std::string key = fmt::format("{} {}", incident.code, static_cast<int>(incident.basis));
  if (incident.basis == Incident::Basis::same_messages) {
    for (const std::string& point : points) key += "\n" + point;
  } else if (incident.basis == Incident::Basis::same_finding) {
    const Finding& first = analysis.findings[incident.findings[0]];
    const auto [node, port, port_name] = first.where.value_or(Location{}).key();
    key += fmt::format("\n{}\n{}\n{}\n{}", first.fault, node, port.value_or(0), port_name);
  }
  return key;
}

// A feed's own counters also skip for a loss that the ledger has counted, or is about to.
bool may_echo_the_ledger(const Analysis& analysis, const Incident& incident) {
  return incident.code == kUpstreamLoss && !incident.when &&
         std::ranges::any_of(analysis.rows, [&](const Row& row) {
           return !row.spans.empty() &&
                  std::ranges::count(incident.groups, analysis.streams[row.stream].mgid) != 0;
         });
}

// Of each stream, its sender, or else the point that got most of it.
std::set<PointId> witnesses_of(const Analysis& analysis, const Incident& incident) {
  std::set<PointId> witnesses;
  if (!incident.spared.empty()) witnesses.insert(incident.spared[0]);
  for (const Stream& stream : analysis.streams) {
    if (!std::ranges::binary_search(incident.groups, stream.mgid)) continue;
    const Stream::Sighting& most =
        *std::ranges::max_element(stream.sightings, {}, &Stream::Sighting::packets);
    if (stream.sender_point || incident.spared.empty())
      witnesses.insert(stream.sender_point.value_or(analysis.places[most.place].point));
  }
  return witnesses;
}

}  // namespace

std::vector<PassIncident> pass_incidents(const Analysis& analysis,
                                         std::span<const std::unique_ptr<LiveInput>> inputs) {
  std::vector<PassIncident> all;
  std::map<std::string, size_t> uses;
  for (const Incident& incident : analysis.incidents) {
    PassIncident& one = all.emplace_back(PassIncident{.incident = incident});
    for (const PointId point : incident.points) one.points.push_back(analysis.points[point].name);
    one.key = key_of(analysis, incident, one.points);
    one.fault = analysis.findings[incident.findings[0]].fault;
    if (!incident.groups.empty() && one.fault == incident.groups[0].text())
      one.fault = group_text(incident.groups[0]);
    // They differ in severity.
    if (const size_t before = uses[one.key]++; before != 0) one.key += fmt::format("\n{}", before);
    for (const Evidence& evidence : incident.evidence) {
      const std::string& input = analysis.inputs[evidence.at.input].path;
      one.evidence.push_back(input.empty() ? evidence.note : printable(input) + ": " + evidence.note);
    }
    one.doubtful = may_echo_the_ledger(analysis, incident);

    const std::set<PointId> witnesses = witnesses_of(analysis, incident);
    const Time time = incident.when.value_or(analysis.window).to;
    for (InputId id = 0; id < inputs.size(); ++id) {
      if (!inputs[id] || inputs[id]->ended() || analysis.inputs[id].points.empty()) continue;
      const PointId point = analysis.inputs[id].points[0];
      const bool hit = std::ranges::count(incident.points, point) != 0;
      if (!hit && !witnesses.contains(point) && !(incident.points.empty() && witnesses.empty())) continue;
      const Duration offset = time - analysis.points[point].clock.to_common(time) - inputs[id]->shift();
      one.sources.push_back({inputs[id]->name(), offset, !hit});
    }
  }
  return all;
}

std::optional<Time> first_packet(const Analysis& analysis, const std::string& feed, Time after) {
  Time first = kForever;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (feed != group_text(stream) && feed != group_text(stream.group) && feed != group_text(stream.mgid))
      continue;
    // Heartbeats are in no log.
    if (stream.feed && stream.feed->last_packet > after) first = std::min(first, stream.feed->last_packet);
    for (const PlaceLog& place : analysis.logs->streams[id].logs.places) {
      const Clock& clock = analysis.point_of(place.place).clock;
      ArrivalReader arrivals(place.log);
      const auto time_of = [&](uint64_t index) { return clock.to_common(arrivals[index].time); };
      const uint64_t next =
          partition_index(0, place.log.size(), [&](uint64_t index) { return time_of(index) <= after; });
      if (next < place.log.size()) first = std::min(first, time_of(next));
    }
  }
  return first == kForever ? std::nullopt : std::optional(first);
}

PassIncident absent_host(const std::string& point, const std::string& reason, const Interval& when) {
  return {.key = "absent\n" + point,
          .incident = {.code = kCaptureMissing,
                       .severity = kCaptureMissing.severity,
                       .confidence = Confidence::proven,
                       .summary = fmt::format("{} delivers no capture, so what it receives is unknown: {}",
                                              point, reason.empty() ? "its stream has stopped" : reason),
                       .fix = fmt::format("see that {} is up, and that `mcscope doctor` works there", point),
                       .when = when},
          .points = {point},
          .certain = true};
}

}  // namespace mcscope::analyzer
