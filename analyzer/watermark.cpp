#include "analyzer/watermark.hpp"

#include <algorithm>
#include <utility>

namespace mcscope::analyzer {
namespace {

// Of each outcome and cause in a row, as evidence. Further spans are folded into the last of them.
constexpr size_t kMostSpans = 64;

bool continues(const Span& span, const Span& before) {
  return before.stretches == 1 && span.stretches == 1 &&
         before.first_message + before.messages == span.first_message &&
         before.between.from == span.between.from && span.last_number >= before.last_number;
}

void fold_spans(Row& row) {
  std::vector<Span> kept;
  std::map<std::pair<Outcome, Code>, std::pair<size_t, size_t>> kinds;  // how many, and the last
  for (const Span& span : row.spans) {
    auto& [count, last] = kinds[{span.outcome, span.cause}];
    const bool continued = count != 0 && continues(span, kept[last]);
    // The last one may be a silence that goes on.
    if (!continued && (count < kMostSpans || &span == &row.spans.back())) {
      ++count;
      last = kept.size();
      kept.push_back(span);
      continue;
    }
    Span& folded = kept[last];
    folded.stretches += continued ? 0 : span.stretches;
    folded.messages += span.messages;
    folded.last_number = span.last_number;
    folded.when = folded.when.with(span.when);
    folded.between.to = span.between.to;
  }
  row.spans = std::move(kept);
}

}  // namespace

FinalResults::FinalResults(const Analysis& analysis, const std::vector<Bookmark>& bookmarks,
                           std::vector<Incident> shared_faults, Time watermark, std::set<InputId> late)
    : watermark_(watermark),
      points_(analysis.points.size()),
      shared_faults_(std::move(shared_faults)),
      late_(std::move(late)) {
  for (InputId input = 0; input < analysis.inputs.size(); ++input) {
    const std::vector<PointId>& points = analysis.inputs[input].points;
    // An interface without frames so far is counted with another's point, and may leave it.
    for (size_t interface = points.size(); interface-- > 0;) points_[points[interface]] = {input, interface};
  }
  for (PointId point = 0; point < analysis.points.size(); ++point) {
    const Clock& clock = analysis.points[point].clock;
    if (!reference_ && clock.domain == 0 && clock.knots.empty()) reference_ = point;
  }
  for (const Place& place : analysis.places)
    places_.emplace_back(place.point, place.kind, place.pid, place.qpn);
  std::map<Gid, std::set<PointId>> joined_at;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const std::span<const Row> rows = rows_of(analysis, id);
    StreamLedger& stream = streams_[keys_.emplace_back(analysis.logs->streams[id].logs.key)] = {
        analysis.streams[id], {rows.begin(), rows.end()}, bookmarks[id]};
    for (Row& row : stream.rows) {
      fold_spans(row);
      for (const Membership& membership : std::exchange(row.memberships, {})) {
        if (membership.address) joined_at[*membership.address].insert(analysis.places[row.place].point);
      }
    }
  }
  for (const auto& [address, points] : joined_at) {
    if (points.size() == 1) ties_.push_back({*points.begin(), address});
  }
}

std::optional<PointId> FinalResults::point_in(const Analysis& analysis, PointId point) const {
  const auto& [input, interface] = points_[point];
  const std::vector<PointId>& points = analysis.inputs[input].points;
  return interface < points.size() ? std::optional(points[interface]) : std::nullopt;
}

std::optional<PointId> FinalResults::reference(const Analysis& analysis) const {
  return reference_ ? point_in(analysis, *reference_) : std::nullopt;
}

std::vector<AddressClaim> FinalResults::ties(const Analysis& analysis) const {
  std::vector<AddressClaim> claims;
  for (const auto& [point, address] : ties_) {
    if (const auto now = point_in(analysis, point)) claims.push_back({*now, address});
  }
  return claims;
}

FinalResults::Carried FinalResults::carry(const Analysis& analysis, const Alignment& alignment) const {
  if (watermark_ == kAlways) return {};
  std::map<PlaceKey, PlaceId> places;
  for (PlaceId id = 0; id < analysis.places.size(); ++id) {
    const Place& place = analysis.places[id];
    places.try_emplace({place.point, place.kind, place.pid, place.qpn}, id);
  }
  Carried carried{std::vector<StreamLedger>(analysis.streams.size()), shared_faults_};
  std::map<StreamKey, StreamId> ids;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    ids[alignment.streams[id].key] = id;
    const auto found = streams_.find(alignment.streams[id].key);
    if (found == streams_.end()) continue;
    StreamLedger& stream = carried.streams[id] = {found->second.totals, {}, found->second.bookmark};
    std::set<PlaceId> taken;
    for (Row row : found->second.rows) {
      const auto [point, kind, pid, qpn] = places_[row.place];
      const auto place = places.find({point_in(analysis, point).value_or(UINT32_MAX), kind, pid, qpn});
      if (place == places.end() || !taken.insert(place->second).second) continue;
      row.stream = id;
      row.place = place->second;
      stream.rows.push_back(std::move(row));
    }
  }
  for (Incident& incident : carried.shared_faults) {
    for (std::vector<PointId>* points : {&incident.points, &incident.spared}) {
      for (const PointId point : std::exchange(*points, {})) {
        if (const auto now = point_in(analysis, point)) points->push_back(*now);
      }
      std::ranges::sort(*points);
    }
    for (const StreamId stream : std::exchange(incident.streams, {})) {
      if (const auto now = ids.find(keys_[stream]); now != ids.end()) incident.streams.push_back(now->second);
    }
  }
  return carried;
}

std::set<InputId> FinalResults::late_inputs(const Analysis& analysis, const Alignment& alignment) const {
  std::set<InputId> late = late_;
  if (watermark_ == kAlways) return late;
  for (const auto& [digest, point] : alignment.digests) {
    for (const StreamDigest& stream : digest->streams) {
      ArrivalReader arrivals(stream.log);
      Time earliest = kForever;
      for (uint64_t index = stream.kept; (index = arrivals.past_ranges(index)) < stream.log.size(); ++index)
        earliest = std::min(earliest, arrivals.at(index).time);
      if (earliest != kForever && analysis.points[point].clock.to_common(earliest) < watermark_)
        late.insert(digest->input);
    }
  }
  return late;
}

void FinalResults::forget(Digest& digest, const Clock& clock, Duration context) const {
  for (StreamDigest& stream : digest.streams) {
    // A stream that has fallen silent keeps its last messages, and so its place in the ledger.
    const auto counted = streams_.find(stream.stream);
    const bool has_bookmark = counted != streams_.end() && counted->second.bookmark.messages != 0;
    const Time last = has_bookmark ? counted->second.bookmark.time
                                   : std::min(watermark_, clock.to_common(stream.log.when.to));
    ArrivalReader arrivals(stream.log);
    uint64_t first = 0;
    for (uint64_t end = stream.log.size(); first < end;) {
      const uint64_t middle = first + (end - first) / 2;
      if (clock.to_common(arrivals[middle].time) < last - context) {
        first = middle + 1;
      } else {
        end = middle;
      }
    }
    stream.log.forget_before(first);
    stream.kept = stream.log.size();
  }
}

}  // namespace mcscope::analyzer
