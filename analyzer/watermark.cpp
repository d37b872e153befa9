#include "analyzer/watermark.hpp"

#include <algorithm>
#include <utility>

#include "analyzer/core/bisect.hpp"
#include "analyzer/ledger/spans.hpp"
#include "wire/feeds/recognition.hpp"

namespace mcscope::analyzer {
namespace {

// Of each outcome and cause in a row, as evidence. Further spans are folded into the last of them.
constexpr size_t kMostSpans = 64;
// Agents write their streams several times a second.
constexpr Duration kLeadError = 250 * kMillisecond;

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

Row without_faults(const Row& row, uint64_t messages) {
  Row clear{.stream = row.stream, .place = row.place, .sent = row.sent, .received = row.received};
  if (!row.spans.empty()) {
    const Span& last = row.spans.back();
    if (last.outcome <= Outcome::unknown && !last.unseen && last.first_message + last.messages == messages) {
      clear.spans = {last};
      column_of(clear, last.outcome) = last.messages;
      if (last.outcome == Outcome::missing) clear.causes[last.cause] = last.messages;
    }
  }
  clear.not_member = clear.sent - clear.received - clear.missing - clear.unknown;
  return clear;
}

bool is_faultless(const Row& row) { return row.missing + row.unknown + row.duplicated + row.reordered == 0; }

// An agent says when it was on, so no later arrival can turn the time in between into a loss.
void close_off_time(Row& row, Time watermark) {
  if (!row.spans.empty() && row.spans.back().cause == Reason::capture_off)
    row.spans.back().between.to = std::min(row.spans.back().between.to, watermark);
}

}  // namespace

FinalResults::FinalResults(const FinalResults& earlier, const Analysis& analysis,
                           const std::vector<Bookmark>& bookmarks, std::vector<Incident> shared_faults,
                           Time watermark, std::set<InputId> late)
    : watermark_(watermark),
      points_(analysis.points.size()),
      shared_faults_(std::move(shared_faults)),
      late_(std::move(late)) {
  for (InputId input = 0; input < analysis.inputs.size(); ++input) {
    const std::vector<PointId>& points = analysis.inputs[input].points;
    // An interface without frames so far is counted with another's point, and may leave it.
    for (size_t interface = points.size(); interface-- > 0;)
      points_[points[interface]] = {input, interface, analysis.points[points[interface]].name};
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
    if (earlier.watch_ && analysis.streams[id].numbering != Numbering::sequence &&
        stream.totals.sent < wire::feeds::kOpeningPackets && std::ranges::all_of(rows, is_faultless) &&
        (earlier.provisional_.contains(keys_.back()) || !earlier.streams_.contains(keys_.back())))
      provisional_.insert(keys_.back());
    for (Row& row : stream.rows) {
      fold_spans(row);
      if (!analysis.point_of(row.place).backend.empty()) close_off_time(row, watermark);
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
  const auto& [input, interface, name] = points_[point];
  if (!input) {
    const auto named = std::ranges::find(analysis.points, name, &Point::name);
    if (named == analysis.points.end()) return std::nullopt;
    return static_cast<PointId>(named - analysis.points.begin());
  }
  const std::vector<PointId>& points = analysis.inputs[*input].points;
  return interface < points.size() ? std::optional(points[interface]) : std::nullopt;
}

std::optional<PointId> FinalResults::reference(const Analysis& analysis) const {
  if (watch_ && watch_->reference && !analysis.inputs[*watch_->reference].points.empty())
    return analysis.inputs[*watch_->reference].points[0];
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
  if (watermark_ == kAlways && !watch_) return {};
  const std::optional<Time> since = watch_ ? std::optional(watch_->since) : std::nullopt;
  std::map<PlaceKey, PlaceId> places;
  for (PlaceId id = 0; id < analysis.places.size(); ++id) {
    const Place& place = analysis.places[id];
    places.try_emplace({place.point, place.kind, place.pid, place.qpn}, id);
  }
  Carried carried{std::vector<StreamLedger>(analysis.streams.size(), {.series_from = since}), shared_faults_};
  std::map<StreamKey, StreamId> ids;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    ids[alignment.streams[id].key] = id;
    const auto found = streams_.find(alignment.streams[id].key);
    if (found == streams_.end()) continue;
    const std::vector<Stream::Run>& runs = found->second.totals.runs;
    if (analysis.streams[id].numbering == Numbering::sequence && provisional_.contains(found->first) &&
        !runs.empty() && analysis.streams[id].when.from <= runs[0].when.from + kLeadError)
      continue;
    StreamLedger& stream = carried.streams[id] = {found->second.totals, {}, found->second.bookmark, since};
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
  // A watch goes on without a host that is held up, and counts its time as unknown.
  if (watermark_ == kAlways || watch_) return late;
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

void FinalResults::forget(StreamDigest& stream, const Clock& clock, Duration context, Time latest) const {
  // A stream that has fallen silent keeps its last messages, and so its place in the ledger.
  const auto counted = streams_.find(stream.stream);
  const bool has_bookmark = counted != streams_.end() && counted->second.bookmark.messages != 0;
  const Time last = has_bookmark ? std::min(counted->second.bookmark.time, latest)
                                 : std::min(watermark_, clock.to_common(stream.log.when.to));
  ArrivalReader arrivals(stream.log);
  const auto is_old = [&](uint64_t index) { return clock.to_common(arrivals[index].time) < last - context; };
  stream.log.forget_before(partition_index(0, stream.log.size(), is_old));
  stream.kept = stream.log.size();
}

void FinalResults::join_clocks(Analysis& analysis) const {
  if (!watch_) return;
  struct ClockDomain {
    size_t points = 0;
    std::optional<Duration> lead;  // of its common clock
  };
  std::map<uint32_t, ClockDomain> domains;
  for (const Point& point : analysis.points) ++domains[point.clock.domain].points;
  for (InputId input = 0; input < watch_->leads.size(); ++input) {
    if (!watch_->leads[input] || analysis.inputs[input].points.empty()) continue;
    const Clock& clock = analysis.points[analysis.inputs[input].points[0]].clock;
    const Time lately = std::max<Time>(watermark_, 0);
    const Duration offset = clock.knots.empty()     ? 0
                            : watermark_ == kAlways ? clock.knots[0].offset
                                                    : clock.to_common(lately) - lately;
    // The stream that came soonest tells best.
    std::optional<Duration>& lead = domains[clock.domain].lead;
    lead = std::max(lead.value_or(kAlways), *watch_->leads[input] + offset);
  }
  if (domains.size() < 2 || !domains[0].lead) return;
  const uint32_t largest =
      std::ranges::max_element(domains, {}, [](const auto& entry) { return entry.second.points; })->first;
  for (Point& point : analysis.points) {
    Clock& clock = point.clock;
    const std::optional<Duration> lead = domains[clock.domain].lead;
    if (!lead) continue;
    if (clock.domain != largest) clock.uncertainty += kLeadError;
    if (std::exchange(clock.domain, 0) == 0) continue;
    if (clock.knots.empty()) clock.knots.push_back({0, 0});
    for (Clock::Knot& knot : clock.knots) knot.offset += *domains[0].lead - *lead;
  }
}

void FinalResults::forget_faults() {
  shared_faults_.clear();
  for (auto& [key, stream] : streams_) {
    StreamTotals& totals = stream.totals;
    totals.throughput = {};
    if (totals.runs.size() > 1) {
      totals.runs.erase(totals.runs.begin(), totals.runs.end() - 1);
      totals.runs[0].messages = totals.sent;
    }
    for (Row& row : stream.rows) row = without_faults(row, stream.bookmark.messages);
  }
}

void FinalResults::forget_input(InputId input) {
  for (KnownPoint& point : points_) {
    if (point.input == input) point.input.reset();
  }
}

void FinalResults::keep_pauses_of(const FinalResults& earlier, const std::set<Gid>& overdue) {
  for (auto& [key, stream] : streams_) {
    const auto found = earlier.streams_.find(key);
    if (found == earlier.streams_.end() || stream.totals.runs.empty()) continue;
    const StreamLedger& before = found->second;
    const uint64_t sent = stream.totals.sent - before.totals.sent;
    std::map<PlaceKey, uint64_t> had;
    for (const Row& row : before.rows) had[earlier.places_[row.place]] = row.received;
    uint64_t received = 0;  // in this pass, at the place that got most
    for (const Row& row : stream.rows)
      received = std::max(received, row.received - std::min(row.received, had[places_[row.place]]));
    // A gap's messages are spread over its time, so the feed's return may be counted in a later pass.
    const bool was_interrupted = earlier.interrupted_.contains(key);
    if (received == 0 && (sent != 0 || was_interrupted)) interrupted_.insert(key);
    const bool restarted =
        !before.totals.runs.empty() && stream.totals.runs.size() > before.totals.runs.size();
    if (was_interrupted || received < sent || restarted ||
        (stream.totals.runs.back().numbered == 0 && overdue.contains(key.group)))
      stream.totals.longest_pause = before.totals.longest_pause;
  }
}

}  // namespace mcscope::analyzer
