#include "analyzer/align/gathered.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/align/naming.hpp"
#include "analyzer/intake/data_filer.hpp"
#include "wire/error.hpp"
#include "wire/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMaxPoints = 4096;

Interval on_common_clock(const Interval& local, const Clock& clock) {
  return local.to < local.from ? local : Interval{clock.to_common(local.from), clock.to_common(local.to)};
}

// Without a clock, the times stay on the point's own.
void add_recording(Place& place, const Recording& recording, const Clock& clock) {
  const bool first = place.watched.empty();
  const Interval watched = on_common_clock(recording.watched(), clock);
  place.watched.add(watched);
  place.counts_drops =
      (first || place.counts_drops) && recording.drops && (!recording.start || recording.start->counts_drops);
  for (const auto* list : {&recording.blind, &recording.unreadable}) {
    for (BlindInterval blind : *list) {
      blind.when = on_common_clock(blind.when, clock);
      place.blind.push_back(std::move(blind));
    }
  }
  if (!recording.start) return;
  place.sees_sent = (!first && place.sees_sent) || recording.start->sees_sent;
  const std::string& groups = recording.start->groups;
  place.only_groups = first                                         ? groups
                      : groups.empty() || place.only_groups.empty() ? ""
                                                                    : place.only_groups + "," + groups;
}

void move_to_common_clock(Place& place, const Clock& clock) {
  IntervalSet watched;
  for (const Interval& interval : place.watched) watched.add(on_common_clock(interval, clock));
  place.watched = std::move(watched);
  for (BlindInterval& blind : place.blind) blind.when = on_common_clock(blind.when, clock);
}

}  // namespace

Gathered::Gathered(Analysis& analysis, const std::vector<const FileIntake*>& files, Spool& spool)
    : analysis_(analysis) {
  make_points(files);
  make_places(files);
  collect_logs(spool);
}

void Gathered::make_points(const std::vector<const FileIntake*>& files) {
  const std::vector<NamedRecording> named = name_recordings(files);
  std::map<std::string, PointId> ids;
  for (const NamedRecording& entry : named) ids[entry.point];
  if (ids.size() > kMaxPoints)
    throw Error(fmt::format("{} points are more than the limit of {}", ids.size(), kMaxPoints));
  for (auto& [name, id] : ids) {
    id = static_cast<PointId>(analysis_.points.size());
    analysis_.points.push_back({.name = name});
    analysis_.places.push_back({.point = id});
  }
  for (const auto& [recording, name] : named) {
    const PointId id = ids[name];
    recordings.push_back({recording, id});
    std::vector<PointId>& by_interface = analysis_.inputs[recording->input].points;
    by_interface.resize(std::max(by_interface.size(), files[recording->input]->interface_count()), id);
    for (const uint32_t interface : recording->interfaces) by_interface[interface] = id;

    Point& point = analysis_.points[id];
    if (recording->start && (point.backend.empty() || recording->vantage() == wire::Vantage::wire)) {
      point.host = printable(recording->start->host);
      point.port = printable(recording->start->port);
      point.backend = printable(recording->start->backend);
    }
  }
  learn_addresses(analysis_, recordings);
}

void Gathered::make_places(const std::vector<const FileIntake*>& files) {
  udp_only.resize(analysis_.points.size());
  std::map<std::pair<PointId, uint32_t>, Interval> parts;
  for (uint32_t index = 0; index < recordings.size(); ++index) {
    const auto& [recording, point] = recordings[index];
    if (recording->vantage() == wire::Vantage::mirror) program_place(PlaceKind::mirror, index, 0, 0);
    // A file of ours that names no port recorded host evidence only.
    const bool sees_packets = recording->start ? !recording->only_tapped || !recording->start->port.empty()
                                               : !recording->only_tapped;
    if (recording->vantage() != wire::Vantage::wire || !sees_packets) continue;
    Place& wire = analysis_.places[point];
    udp_only[point] = (recording->ipoib_device || (recording->start && !recording->start->sees_rdma)) &&
                      (wire.watched.empty() || udp_only[point]);
    add_recording(wire, *recording, {});
    if (const auto part = files[recording->input]->file().part) parts[{point, *part}] = recording->watched();
  }
  // One capture was split, so nothing was missed between consecutive parts.
  for (const auto& [key, watched] : parts) {
    const auto next = parts.find({key.first, key.second + 1});
    if (next != parts.end() && watched.from <= watched.to && next->second.from <= next->second.to) {
      analysis_.places[key.first].watched.add({watched.to, next->second.from});
    }
  }
}

PlaceId Gathered::program_place(PlaceKind kind, uint32_t recording, uint32_t pid, uint32_t qpn) {
  const PointId point = recordings[recording].point;
  const auto [found, is_new] = other_places_.try_emplace({point, kind, pid, qpn}, analysis_.places.size());
  if (is_new) {
    analysis_.places.push_back({.point = point, .kind = kind, .pid = pid});
    if (kind != PlaceKind::mirror) analysis_.places.back().qpn = qpn;
  }
  // Only a program's own tap sees its completions; the kernel's probes may merely name its QP.
  const Recording& source = *recordings[recording].recording;
  const bool sees = kind == PlaceKind::mirror || source.vantage() != wire::Vantage::wire || !source.start;
  if (sees && !std::exchange(watched_by_[{found->second, recording}], true)) {
    Place& place = analysis_.places[found->second];
    const Clock clock = aligned_ ? analysis_.points[point].clock : Clock{};
    add_recording(place, source, clock);
    if (source.records_lost) {
      place.blind.push_back({on_common_clock(source.watched(), clock),
                             std::nullopt,
                             "event records are cut or damaged",
                             {source.input, 0}});
    }
  }
  return found->second;
}

void Gathered::collect_logs(Spool& spool) {
  struct Part {
    const Trail* trail;
    PlaceId place;
  };
  std::vector<Part> parts;
  for (uint32_t index = 0; index < recordings.size(); ++index) {
    for (const Trail& trail : recordings[index].recording->trails) {
      if (trail.log.size() == 0) continue;
      const PlaceId place = trail.kind == PlaceKind::wire
                                ? recordings[index].point
                                : program_place(trail.kind, index, trail.pid, trail.qpn);
      parts.push_back({&trail, place});
      analysis_.places[place].real_icrc |= trail.log.good_icrcs > 0;
      if (!trail.ipoib_mgid.empty()) ipoib_gids_[trail.stream].first = trail.ipoib_mgid;
      if (!trail.ipoib_source_gid.empty()) ipoib_gids_[trail.stream].second = trail.ipoib_source_gid;
    }
  }
  std::stable_sort(parts.begin(), parts.end(), [](const Part& a, const Part& b) {
    return std::tie(a.trail->stream, a.place) < std::tie(b.trail->stream, b.place);
  });
  for (size_t next = 0; next < parts.size();) {
    const Part& first = parts[next];
    std::vector<const ArrivalLog*> logs;
    for (; next < parts.size() && parts[next].trail->stream == first.trail->stream &&
           parts[next].place == first.place;
         ++next) {
      logs.push_back(&parts[next].trail->log);
    }
    if (streams.empty() || streams.back().key != first.trail->stream)
      streams.push_back({first.trail->stream});
    streams.back().places.push_back({first.place, logs.size() == 1 ? *logs[0] : interleave(logs, spool)});
  }
  if (streams.size() > kMaxStreams)
    throw Error(fmt::format("{} streams are more than the limit of {}", streams.size(), kMaxStreams));
}

Stream Gathered::describe(const StreamLogs& logs) const {
  const StreamKey& key = logs.key;
  Stream stream{.mgid = key.group, .group = key.group, .source = key.source, .when = {kForever, kAlways}};
  if (key.kind == StreamKey::Kind::udp) {
    stream.source_port = static_cast<uint16_t>(key.sender >> 16);
    stream.group_port = static_cast<uint16_t>(key.sender);
  } else {
    stream.qpn = key.sender;
  }
  if (const auto gids = ipoib_gids_.find(key); gids != ipoib_gids_.end()) {
    if (!gids->second.first.empty()) stream.mgid = gids->second.first;
    if (!gids->second.second.empty()) stream.source_port_gid = gids->second.second;
  }
  for (const PlaceLog& entry : logs.places) {
    const Clock& clock = analysis_.point_of(entry.place).clock;
    Stream::Sighting sighting{entry.place, entry.log.size(), on_common_clock(entry.log.when, clock),
                              entry.log.markings};
    for (MarkingUse& use : sighting.markings) use.when = on_common_clock(use.when, clock);
    stream.when = stream.when.with(sighting.when);
    stream.sightings.push_back(std::move(sighting));
    if (analysis_.places[entry.place].kind == PlaceKind::sending)
      stream.sender_point = analysis_.places[entry.place].point;
  }
  return stream;
}

void Gathered::choose_numbering(StreamLogs& logs) {
  Stream& stream = analysis_.streams.back();
  const bool sequenced = analysis_.options.sequence && !logs.key.too_short;
  uint64_t steps = 0;
  uint64_t odd_steps = 0;
  for (const PlaceLog& entry : logs.places) {
    if (entry.log.number_bits == 0) continue;
    stream.number_bits = entry.log.number_bits;
    steps += entry.log.size() - 1;
    // Copies repeat a number with its content; a field that is no counter repeats under changing content.
    odd_steps += entry.log.numbers_leaping + entry.log.numbers_back -
                 std::min(entry.log.numbers_back, entry.log.repeats);
    if (entry.log.numbers_back + 1 == entry.log.size()) odd_steps += entry.log.numbers_back;
  }
  if (sequenced && (stream.number_bits == 0 || odd_steps * 4 > steps * 3)) {
    analysis_.warnings.push_back(fmt::format(
        "{} to {}: the --sequence field {}; its messages are matched by content", sender_text(stream),
        group_text(stream), stream.number_bits == 0 ? "was not captured" : "does not count up"));
    stream.number_bits = 0;
  }
  if (stream.number_bits == 0) return;
  stream.numbering = sequenced ? Numbering::sequence : Numbering::psn;
  for (PlaceLog& entry : logs.places) entry.numbered = entry.log.number_bits != 0;
}

bool Gathered::note_corrupt(const StreamLogs& logs) {
  constexpr uint64_t kMostNoted = 10'000;
  bool only_corrupt = true;
  for (const PlaceLog& entry : logs.places) {
    Place& place = analysis_.places[entry.place];
    const uint64_t corrupt = place.real_icrc ? entry.log.bad_icrcs : 0;
    only_corrupt = only_corrupt && corrupt == entry.log.size();
    ArrivalReader arrivals(entry.log);
    for (uint64_t index = 0, left = std::min(corrupt, kMostNoted); left > 0; ++index) {
      if ((arrivals.at(index).flags & Arrival::kBadIcrc) == 0) continue;
      const Time time = analysis_.points[place.point].clock.to_common(arrivals.at(index).time);
      place.corrupt.add({time, time});
      --left;
    }
  }
  return only_corrupt && logs.places.size() == 1 && logs.places[0].log.size() <= 3;
}

void Gathered::describe_streams() {
  aligned_ = true;
  for (Place& place : analysis_.places) move_to_common_clock(place, analysis_.points[place.point].clock);
  analysis_.when = {kForever, kAlways};
  for (const auto& [recording, point] : recordings) {
    const Interval frames = on_common_clock(recording->frames, analysis_.points[point].clock);
    analysis_.when = analysis_.when.with(frames);
  }
  if (analysis_.when.to < analysis_.when.from) analysis_.when = {0, 0};

  std::optional<StreamKey> previous;
  for (StreamLogs& logs : std::exchange(streams, {})) {
    Stream stream = describe(logs);
    // Beside numbered messages, those too short for a number are heartbeats.
    StreamKey numbered = logs.key;
    numbered.too_short = false;
    const bool heartbeats = std::exchange(previous, logs.key) == numbered;
    const wire::GroupFilter& filter = analysis_.options.groups;
    bool wanted = filter.admits(stream.group) || filter.names(stream.mgid);
    for (const Stream::Sighting& sighting : stream.sightings) {
      for (const MarkingUse& use : sighting.markings)
        wanted = wanted || filter.names({}, use.marking.dlid.value_or(0));
    }
    if (note_corrupt(logs) || heartbeats || !wanted || logs.key.kind == StreamKey::Kind::unicast) {
      unreported.push_back(std::move(logs));
      continue;
    }
    analysis_.streams.push_back(std::move(stream));
    choose_numbering(logs);
    streams.push_back(std::move(logs));
  }
}

}  // namespace mcscope::analyzer
