#include "analyzer/attribute/pauses.hpp"

#include <fmt/core.h>

#include <set>

#include "analyzer/align/log_search.hpp"
#include "analyzer/core/feed.hpp"
#include "analyzer/core/pauses.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/ledger/ledger.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The places that got one of the streams, and that --expect names for it.
std::set<PlaceId> expecting_places(const Analysis& analysis, const std::vector<StreamId>& streams) {
  std::set<PlaceId> places;
  for (const Options::Expectation& expectation : analysis.options.expectations) {
    const std::set<std::string_view> names(expectation.points.begin(), expectation.points.end());
    for (const StreamId id : streams) {
      if (!is_about(expectation, analysis.streams[id])) continue;
      for (const Stream::Sighting& sighting : analysis.streams[id].sightings) {
        if (names.contains(analysis.point_of(sighting.place).name)) places.insert(sighting.place);
      }
    }
  }
  return places;
}

// When the place was seen to join for the first time, before which nothing could come.
Time first_join(const Analysis& analysis, StreamId stream, PlaceId place) {
  const std::span<const Row> rows = rows_of(analysis, stream);
  const auto row = std::ranges::find(rows, place, &Row::place);
  if (row == rows.end()) return kAlways;
  const auto first = std::ranges::find(row->memberships, false, &Membership::expected);
  return first != row->memberships.end() && first->joined ? first->when.from : kAlways;
}

bool goes_on_counting(const Stream& before, const Stream& after) {
  return before.feed && after.feed && !before.runs.empty() && !after.runs.empty() &&
         before.on_wire(before.runs.back().last_number + 1) == after.on_wire(after.runs[0].first_number);
}

// Whether any place has a packet from amid the time, such as a heartbeat, or may have had one.
bool has_packet_amid(const Analysis& analysis, StreamId id, const Interval& when) {
  const Duration edge = (when.to - when.from) / 4;
  return std::ranges::any_of(analysis.logs->streams[id].logs.places, [&](const PlaceLog& entry) {
    const Clock& clock = analysis.point_of(entry.place).clock;
    ArrivalReader arrivals(entry.log);
    const uint64_t next = first_from(arrivals, clock, when.from + edge);
    if (next == 0 && entry.log.total() > entry.log.size()) return true;
    return next < arrivals.size() && clock.to_common(arrivals.at(next).time) < when.to - edge;
  });
}

// Adds the times in which the stream was there, or its numbers vouch for a pause.
void add_presence(const Analysis& analysis, StreamId id, IntervalSet& present) {
  const Stream& stream = analysis.streams[id];
  const std::vector<Stream::Run>& runs = stream.runs;
  if (!stream.feed) {
    if (!runs.empty()) present.add({runs.front().when.from, runs.back().when.to});
    return;
  }
  const bool from_its_start = stream.feed->starts_at_one && !runs.empty() && runs[0].first_number <= 1;
  Time from = from_its_start && present.empty() ? kAlways : stream.when.from;
  for (size_t next = 1; next < runs.size(); ++next) {
    const Interval between{runs[next - 1].when.to, runs[next].when.from};
    if (between.to - between.from < long_pause(0) || has_packet_amid(analysis, id, between)) continue;
    present.add({std::min(from, between.from), between.from});
    from = between.to;
  }
  present.add({from, std::max(from, stream.when.to)});
}

Duration longest_absence(const IntervalSet& present, const Interval& when) {
  Duration longest = 0;
  Time since = when.from;
  for (const Interval& part : present) {
    if (part.from > when.to) break;
    if (part.from > since) longest = std::max(longest, part.from - since);
    since = std::max(since, part.to);
  }
  return since < when.to ? std::max(longest, when.to - since) : longest;
}

// `streams` went to one group and port. What follows their last packet is feed-silent's concern.
void ask_about_pause(const Analysis& analysis, std::vector<StreamId>& streams,
                     std::vector<OpenQuestion>& questions) {
  const auto clock_of = [&](PlaceId place) { return analysis.point_of(place).clock.domain; };
  const Stream& busiest = analysis.streams[*std::ranges::max_element(
      streams, {}, [&](StreamId id) { return packets_of(analysis.streams[id]); })];
  if (is_seen_at_sender(analysis, busiest)) return;
  const uint32_t clock = clock_of(busiest.sightings[0].place);
  std::erase_if(streams,
                [&](StreamId id) { return clock_of(analysis.streams[id].sightings[0].place) != clock; });
  std::ranges::sort(streams, {}, [&](StreamId id) { return analysis.streams[id].when.from; });

  IntervalSet present;
  Interval all{kForever, kAlways};
  uint64_t packets = 0;
  Duration within = 0;             // the longest pause within a stream
  const Stream* latest = nullptr;  // the one that has lasted longest so far
  for (const StreamId id : streams) {
    const Stream& stream = analysis.streams[id];
    add_presence(analysis, id, present);
    if (latest != nullptr && all.to < stream.when.from && goes_on_counting(*latest, stream))
      present.add({all.to, stream.when.from});
    if (stream.when.to > all.to) latest = &stream;
    all = all.with(stream.when);
    packets += packets_of(stream);
    const bool is_stray = packets_of(stream) <= packets_of(busiest) / 100;
    if (!stream.feed && !is_stray && !is_seen_at_sender(analysis, stream))
      within = std::max(within, stream.longest_pause);
  }
  if (packets < 2) return;
  const Time end = std::min(all.to, analysis.window.to);
  std::optional<std::pair<Duration, PlaceId>> longest;
  for (const PlaceId place : expecting_places(analysis, streams)) {
    if (clock_of(place) != clock) continue;
    const Time start =
        std::max(analysis.window.from, std::min(first_join(analysis, streams[0], place), all.from));
    for (const Interval& watched : analysis.places[place].watched) {
      const Interval when{std::max(watched.from, start), std::min(watched.to, end)};
      const Duration pause = std::max(within, longest_absence(present, when));
      if (!longest || pause > longest->first) longest = {pause, place};
    }
  }
  const Duration idle =
      std::max(within, longest_absence(present, {std::max(all.from, analysis.window.from), end}));
  if (!longest || longest->first < long_pause((all.to - all.from - idle) / static_cast<Duration>(packets)))
    return;
  questions.push_back({fmt::format("{} should get {} all the time, and nothing of it came for {}",
                                   analysis.point_of(longest->second).name, group_text(busiest),
                                   duration_text(longest->first)),
                       "capture at the sender too, to see whether it was sending then"});
}

}  // namespace

void ask_about_pauses(const Analysis& analysis, std::vector<OpenQuestion>& questions) {
  if (analysis.options.expectations.empty()) return;
  for (std::vector<StreamId>& streams : streams_by_destination(analysis))
    ask_about_pause(analysis, streams, questions);
}

}  // namespace mcscope::analyzer
