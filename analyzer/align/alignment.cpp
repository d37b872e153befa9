#include "analyzer/align/alignment.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/align/brief_ports.hpp"
#include "analyzer/align/held_datagrams.hpp"
#include "analyzer/align/merged_hosts.hpp"
#include "analyzer/align/naming.hpp"
#include "analyzer/align/offloads.hpp"
#include "analyzer/align/points.hpp"
#include "analyzer/align/recorded_twice.hpp"
#include "analyzer/digest/stream_digester.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMaxPoints = 4096;

// Across a step of the clock, the end may come to lie before the start.
Interval on_common_clock(const Interval& local, const Clock& clock) {
  if (local.to < local.from) return local;
  const Time from = clock.to_common(local.from);
  return {from, std::max(from, clock.to_common(local.to))};
}

// Without a clock, the times stay on the point's own.
void add_recording(Place& place, const Digest& digest, const Clock& clock) {
  const bool first = place.watched.empty();
  const Interval watched = on_common_clock(digest.watched(), clock);
  place.watched.add(watched);
  place.counts_drops =
      (first || place.counts_drops) && digest.drops && (!digest.start || digest.start->counts_drops);
  for (const auto* list : {&digest.blind, &digest.unreadable}) {
    for (BlindInterval blind : *list) {
      blind.when = on_common_clock(blind.when, clock);
      place.blind.push_back(std::move(blind));
    }
  }
  if (!digest.start) return;
  place.sees_sent = (!first && place.sees_sent) || digest.start->sees_sent;
  const std::string& groups = digest.start->groups;
  place.only_groups = first                                         ? groups
                      : groups.empty() || place.only_groups.empty() ? ""
                                                                    : place.only_groups + "," + groups;
}

// Stored digests keep different shares of each payload's digest.
void make_equally_coarse(StreamLogs& stream, Spool& spool) {
  uint8_t coarseness = 0;
  for (const PlaceLog& entry : stream.places) coarseness = std::max(coarseness, entry.log.detail.coarseness);
  if (coarseness == 0 || stream.has_elided_log()) return;
  for (PlaceLog& entry : stream.places) {
    ArrivalLog coarse = entry.log.emptied(spool);
    ArrivalReader arrivals(entry.log);
    for (uint64_t index = 0; index < arrivals.size(); ++index)
      coarse.add(coarsen(arrivals[index], coarseness));
    entry.log = std::move(coarse);
  }
}

void move_to_common_clock(Place& place, const Clock& clock) {
  IntervalSet watched;
  for (const Interval& interval : place.watched) watched.add(on_common_clock(interval, clock));
  place.watched = std::move(watched);
  for (BlindInterval& blind : place.blind) blind.when = on_common_clock(blind.when, clock);
}

}  // namespace

Alignment::Alignment(Analysis& analysis, const std::vector<const FileDigester*>& files, Spool& spool)
    : analysis_(analysis), spool_(spool) {
  make_points(files);
  make_places();
  collect_logs();
  fold_brief_ports(streams, spool);
  for (StreamLogs& stream : streams) make_equally_coarse(stream, spool);
  drop_recorded_twice(analysis, streams, spool);
  drop_held_repeats(analysis, udp_only, streams, spool);
  find_merged_hosts(analysis, digests, streams);
}

void Alignment::make_points(const std::vector<const FileDigester*>& files) {
  const std::vector<NamedDigest> named = name_digests(files, analysis_.options);
  std::map<std::string, PointId> ids;
  for (const NamedDigest& entry : named) ids[entry.point];
  if (ids.size() > kMaxPoints)
    throw Error(fmt::format("{} points are more than the limit of {}", ids.size(), kMaxPoints));
  for (auto& [name, id] : ids) {
    id = static_cast<PointId>(analysis_.points.size());
    analysis_.points.push_back({.name = name});
    analysis_.places.push_back({.point = id});
  }
  std::set<InputId> needed;
  for (const auto& [file, digest, name, copy_of, repeats_until, path] : named) {
    const PointId id = ids[name];
    Input& input = analysis_.inputs[digest->input];
    std::vector<PointId>& by_interface = input.points;
    by_interface.resize(std::max(by_interface.size(), file->interface_count()), id);
    for (const uint32_t interface : digest->interfaces) by_interface[interface] = id;

    if (copy_of != nullptr) {
      input.copy_of = copy_of->input;
      continue;
    }
    needed.insert(digest->input);
    digests.push_back({digest, id});
    repeated_until.push_back(repeats_until);

    Point& point = analysis_.points[id];
    if (digest->start && !digest->closed && input.cut_short)
      point.broken_off.push_back({digest->frames.to, {digest->input, input.packets}});
    if (digest->start && (point.backend.empty() ||
                          (digest->vantage() == wire::Vantage::wire && !digest->start->port.empty()))) {
      point.host = printable(digest->start->host);
      point.port = printable(digest->start->port);
      point.backend = printable(digest->start->backend);
    }
  }
  for (const InputId input : needed) analysis_.inputs[input].copy_of.reset();
  seams_.resize(ids.size());
  for (const auto& [name, seam] : seams_between_parts(named)) seams_[ids[name]].push_back(seam);
  learn_addresses(analysis_, digests);
}

void Alignment::make_places() {
  udp_only.resize(analysis_.points.size());
  for (uint32_t index = 0; index < digests.size(); ++index) {
    const auto& [digest, point] = digests[index];
    if (digest->vantage() == wire::Vantage::mirror) program_place(PlaceKind::mirror, index, 0, 0);
    // A file of ours that names no port recorded host evidence only.
    const bool sees_packets = !digest->only_tapped || (digest->start && !digest->start->port.empty());
    if (digest->vantage() != wire::Vantage::wire || !sees_packets) continue;
    Place& wire = analysis_.places[point];
    udp_only[point] = (digest->ipoib_device || (digest->start && !digest->start->sees_rdma)) &&
                      (wire.watched.empty() || udp_only[point]);
    add_recording(wire, *digest, {});
  }
  for (PointId point = 0; point < seams_.size(); ++point) {
    for (const Interval& seam : seams_[point]) analysis_.places[point].watched.add(seam);
  }
}

PlaceId Alignment::program_place(PlaceKind kind, uint32_t digest, uint32_t pid, uint32_t qpn) {
  const PointId point = digests[digest].point;
  const auto [found, is_new] = other_places_.try_emplace({point, kind, pid, qpn}, analysis_.places.size());
  if (is_new) {
    analysis_.places.push_back({.point = point, .kind = kind, .pid = pid});
    if (kind != PlaceKind::mirror) analysis_.places.back().qpn = qpn;
  }
  // Only a program's own tap sees its completions; the kernel's probes may merely name its QP.
  const Digest& source = *digests[digest].digest;
  const bool sees = kind == PlaceKind::mirror || source.vantage() != wire::Vantage::wire || !source.start;
  if (sees && watched_by_.emplace(found->second, digest).second) {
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

void Alignment::collect_logs() {
  std::vector<StreamPart> parts;
  for (uint32_t index = 0; index < digests.size(); ++index) {
    for (const StreamDigest& stream_digest : digests[index].digest->streams) {
      if (stream_digest.log.size() == 0) continue;
      const PlaceId place =
          stream_digest.kind == PlaceKind::wire
              ? digests[index].point
              : program_place(stream_digest.kind, index, stream_digest.pid, stream_digest.qpn);
      parts.push_back({&stream_digest, place});
      analysis_.places[place].real_icrc |= stream_digest.log.good_icrcs > 0;
      if (!stream_digest.ipoib_mgid.empty())
        ipoib_gids_[stream_digest.stream].first = stream_digest.ipoib_mgid;
      if (!stream_digest.ipoib_source_gid.empty())
        ipoib_gids_[stream_digest.stream].second = stream_digest.ipoib_source_gid;
    }
  }
  feeds_.settle(parts, analysis_.places, spool_);
  const auto key_of = [](const StreamPart& part) -> const StreamKey& { return part.stream_digest->stream; };
  const auto order = [&](const StreamPart& part) { return std::tie(key_of(part), part.place); };
  std::ranges::stable_sort(parts, {}, order);
  for (auto next = parts.begin(); next != parts.end();) {
    const auto first = next;
    std::vector<const ArrivalLog*> logs;
    for (; next != parts.end() && order(*next) == order(*first); ++next)
      logs.push_back(&next->stream_digest->log);
    if (const StreamKey& key = key_of(*first); streams.empty() || streams.back().key != key) {
      const auto end = std::ranges::upper_bound(first, parts.end(), key, {}, key_of);
      streams.emplace_back(StreamLogs{key}).places.reserve(end - first);
    }
    streams.back().places.push_back({first->place, logs.size() == 1 ? *logs[0] : interleave(logs, spool_)});
  }
  if (streams.size() > kMaxStreams)
    throw Error(fmt::format("{} streams are more than the limit of {}", streams.size(), kMaxStreams));
}

Stream Alignment::describe(const StreamLogs& logs) const {
  const StreamKey& key = logs.key;
  Stream stream{.mgid = key.group, .group = key.group, .source = key.source, .when = {kForever, kAlways}};
  if (key.kind == StreamKey::Kind::udp) {
    if (!logs.many_ports) stream.source_port = static_cast<uint16_t>(key.sender >> 16);
    stream.group_port = static_cast<uint16_t>(key.sender);
  } else {
    stream.qpn = key.sender;
  }
  const auto gids = logs.many_ports ? ipoib_gids_.lower_bound(key) : ipoib_gids_.find(key);
  if (gids != ipoib_gids_.end() && gids->first.group == key.group && gids->first.source == key.source) {
    if (!gids->second.first.empty()) stream.mgid = gids->second.first;
    if (!gids->second.second.empty()) stream.source_port_gid = gids->second.second;
  }
  stream.sightings.reserve(logs.places.size());
  for (const PlaceLog& entry : logs.places) {
    const Clock& clock = analysis_.point_of(entry.place).clock;
    Stream::Sighting sighting{entry.place, 0, on_common_clock(entry.log.when, clock), entry.log.markings};
    for (MarkingUse& use : sighting.markings) {
      use.when = on_common_clock(use.when, clock);
      sighting.packets += use.packets;  // a feed's log has an entry for each message
    }
    if (entry.log.total() > entry.log.size())
      sighting.when.from = std::min(sighting.when.from, sighting.markings[0].when.from);
    if (const auto& overflow = entry.join_overflow)
      stream.join_overflow = {on_common_clock(overflow->when, clock), overflow->first_repeat};
    stream.when = stream.when.with(sighting.when);
    stream.sightings.push_back(std::move(sighting));
    if (analysis_.places[entry.place].kind == PlaceKind::sending)
      stream.sender_point = analysis_.places[entry.place].point;
  }
  return stream;
}

void Alignment::choose_numbering(StreamLogs& logs) {
  Stream& stream = analysis_.streams.back();
  const bool sequenced = feeds_.describe(logs.key, stream, analysis_);
  // The numbers that a joined datagram hides are no gaps, nor are the steps between two hosts' copies.
  if ((logs.split || logs.merged) && stream.feed) {
    const auto feed = std::make_shared<Feed>(*stream.feed);
    for (Feed::AtPlace& at : feed->places) at.skipped = 0;
    stream.feed = feed;
  }
  for (const PlaceLog& entry : logs.places) {
    if (entry.log.number_bits != 0) stream.number_bits = entry.log.number_bits;
  }
  if (stream.number_bits == 0) return;
  stream.numbering = sequenced ? Numbering::sequence : Numbering::psn;
  for (PlaceLog& entry : logs.places) entry.numbered = entry.log.number_bits != 0;
}

bool Alignment::note_corrupt(const StreamLogs& logs) {
  constexpr uint64_t kMostNoted = 10'000;
  bool only_corrupt = true;
  for (const PlaceLog& entry : logs.places) {
    Place& place = analysis_.places[entry.place];
    const uint64_t corrupt = place.real_icrc ? entry.log.bad_icrcs : 0;
    only_corrupt = only_corrupt && corrupt == entry.log.size();
    ArrivalReader arrivals(entry.log);
    for (uint64_t index = 0, left = std::min(corrupt, kMostNoted);
         left > 0 && (index = arrivals.past_ranges(index)) < entry.log.size(); ++index) {
      if (!arrivals.at(index).starts_bad_packet()) continue;
      const Time time = analysis_.points[place.point].clock.to_common(arrivals.at(index).time);
      place.corrupt.add({time, time});
      --left;
    }
  }
  return only_corrupt && logs.places.size() == 1 && logs.places[0].log.size() <= 3;
}

void Alignment::describe_streams() {
  aligned_ = true;
  for (Place& place : analysis_.places) move_to_common_clock(place, analysis_.points[place.point].clock);
  analysis_.when = {kForever, kAlways};
  for (const auto& [digest, point] : digests) {
    const Interval frames = on_common_clock(digest->frames, analysis_.points[point].clock);
    analysis_.when = analysis_.when.with(frames);
    for (PartialDatagram& datagram : digest->fragments.partial(digest->frames)) {
      datagram.when = on_common_clock(datagram.when, analysis_.points[point].clock);
      analysis_.places[point].partial.push_back(datagram);
    }
  }
  if (analysis_.when.to < analysis_.when.from) analysis_.when = {0, 0};

  std::set<InputId> merged;
  for (StreamLogs& logs : std::exchange(streams, {})) {
    split_offloads(analysis_, logs, spool_);
    Stream stream = describe(logs);
    const wire::GroupFilter& filter = analysis_.options.groups;
    bool wanted = filter.admits(stream.mgid);
    for (const Stream::Sighting& sighting : stream.sightings) {
      for (const MarkingUse& use : sighting.markings)
        wanted = wanted || filter.names({}, use.marking.dlid.value_or(0));
    }
    if (note_corrupt(logs) || !wanted || logs.key.kind == StreamKey::Kind::unicast) {
      unreported.push_back(std::move(logs));
      continue;
    }
    if (logs.merged && merged.insert(logs.merged->input).second)
      analysis_.open_questions.push_back(question_about(analysis_, *logs.merged));
    analysis_.streams.push_back(std::move(stream));
    choose_numbering(logs);
    streams.push_back(std::move(logs));
  }
  for (const InputId input : merged) analysis_.inputs[input].flattened = true;
}

}  // namespace mcscope::analyzer
