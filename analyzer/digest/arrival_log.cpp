#include "analyzer/digest/arrival_log.hpp"

#include <algorithm>
#include <queue>
#include <utility>

namespace mcscope::analyzer {

uint8_t ArrivalLog::marking_index(const Marking& marking, Time time, FrameRef at) {
  const auto found = std::find_if(markings.begin(), markings.end(),
                                  [&](const MarkingUse& use) { return use.marking == marking; });
  const size_t index = std::min<size_t>(found - markings.begin(), kMaxMarkings - 1);
  if (index == markings.size()) markings.push_back({marking, 0, {time, time}, at});
  return static_cast<uint8_t>(index);
}

void ArrivalLog::note_size(uint16_t length, uint8_t held) {
  shortest = std::min(shortest, length);
  longest = std::max(longest, length);
  if (held == Arrival::kInnerSegment || held == Arrival::kElided) return;
  most_held = std::max(most_held, held);
  if (held == Arrival::kFirstSegment) {
    least_cut = std::min<uint8_t>(least_cut, wire::Fingerprint::kHeadBytes);
  } else if (held < length && (held != 0 || size() == 0)) {
    least_cut = std::min(least_cut, held);
  }
}

ArrivalLog::Ranges& ArrivalLog::own_ranges() {
  if (ranges_.use_count() != 1)
    ranges_ = ranges_ ? std::make_shared<Ranges>(*ranges_) : std::make_shared<Ranges>();
  return *ranges_;
}

void ArrivalLog::add(Range range) {
  const Arrival last = range.at(range.messages - 1);
  if (size() == 0) {
    when = {range.first.time, range.first.time};
  } else {
    count_step(range.first);
  }
  note_size(last.length, last.held);
  longest_silence = std::max(longest_silence, static_cast<Duration>(range.spacing()));
  MarkingUse& use = markings[last.marking];
  use.packets += range.packets;
  use.when.to = when.to = std::max(when.to, last.time);
  last_ = {last.number, last.body, last.ip_id, last.length, last.held, last.flags};
  range.index = size();
  range.in_ranges_before = std::exchange(in_ranges_, in_ranges_ + range.messages);
  own_ranges().all.push_back(range);
}

uint64_t ArrivalLog::add_from(ArrivalReader& other, uint64_t index, std::optional<uint8_t> marking,
                              Time until) {
  if (const Range* found = other.range_at(index);
      found != nullptr && found->index == index && found->first.time + found->duration <= until) {
    Range range = *found;
    range.first.marking = marking.value_or(range.first.marking);
    add(range);
    return found->end();
  }
  Arrival arrival = other[index];
  arrival.marking = marking.value_or(arrival.marking);
  add(arrival);
  return index + 1;
}

uint64_t ArrivalLog::packets() const {
  uint64_t all = 0;
  for (const MarkingUse& use : markings) all += use.packets;
  return all;
}

void ArrivalLog::hand_off() {
  forgotten_ = total();
  chunks_ = ChunkLog(chunks_.spool(), true);
  ranges_.reset();
  in_ranges_ = 0;
}

ArrivalLog ArrivalLog::emptied(Spool& spool) const {
  ArrivalLog empty(spool);
  empty.markings = markings;
  for (MarkingUse& use : empty.markings) use.packets = 0;
  empty.forgotten_ = forgotten_;
  empty.number_bits = number_bits;
  empty.first_number = first_number;
  empty.good_icrcs = good_icrcs;
  empty.longest_silence = longest_silence;
  empty.detail = detail;
  for (const ContentCheck& check : checks()) empty.add(check);
  return empty;
}

void ArrivalLog::forget_before(uint64_t index) {
  ArrivalLog rest = emptied(chunks_.spool());
  ArrivalReader arrivals(*this);
  if (const Range* range = arrivals.range_at(index)) index = range->index;
  rest.forgotten_ += index;
  if (number_bits != 0 && size() != 0) {
    const uint32_t number = arrivals[std::min(index, size() - 1)].number;
    rest.first_number += number_step(static_cast<int64_t>(first_number), number, number_bits);
  }
  if (rest.ranges_) {
    const Time first = index < size() ? arrivals.at(index).time : kForever;
    std::erase_if(rest.ranges_->checks, [&](const ContentCheck& check) { return check.time < first; });
  }
  while (index < size()) index = rest.add_from(arrivals, index);
  rest.markings = markings;
  *this = std::move(rest);
}

const Range* ArrivalReader::find_range(uint64_t index) {
  const std::span<const Range> ranges = log_->ranges();
  constexpr size_t kNear = 8;
  const size_t ahead = std::min(next_range_ + kNear, ranges.size());
  if (next_range_ != 0 && index < ranges[next_range_ - 1].end()) {
    next_range_ =
        std::ranges::upper_bound(ranges.first(next_range_), index, {}, &Range::end) - ranges.begin();
  } else {
    while (next_range_ < ahead && ranges[next_range_].end() <= index) ++next_range_;
    if (next_range_ == ahead)
      next_range_ = std::ranges::upper_bound(ranges.subspan(ahead), index, {}, &Range::end) - ranges.begin();
  }
  return next_range_ < ranges.size() && ranges[next_range_].index <= index ? &ranges[next_range_] : nullptr;
}

void ArrivalReader::load(uint64_t index) {
  constexpr size_t kMostSpelledOut = 64;
  if (const Range* range = range_at(index)) {
    // A reader that jumps wants only the next few.
    const size_t wanted = index == window_start_ + window_.size() ? 2 * window_.size() + 1 : 1;
    const size_t count = std::min({wanted, kMostSpelledOut, range->end() - index});
    if (spelled_out_.use_count() != 1)
      spelled_out_ = std::make_unique_for_overwrite<Arrival[]>(kMostSpelledOut);
    for (size_t next = 0; next < count; ++next)
      spelled_out_.get()[next] = range->at(index - range->index + next);
    window_ = {spelled_out_.get(), count};
    window_start_ = index;
    return;
  }
  const std::span<const Range> ranges = log_->ranges();
  const Range* const before = ranges.empty() || next_range_ == 0 ? nullptr : &ranges[next_range_ - 1];
  const uint64_t in_ranges = before != nullptr ? before->in_ranges_before + before->messages : 0;
  const uint64_t offset = (index - in_ranges) * sizeof(Arrival);
  if (offset - piece_.start >= piece_.bytes.size()) log_->chunks().load(offset, piece_);
  const uint64_t piece_start = piece_.start / sizeof(Arrival) + in_ranges;
  const uint64_t piece_end = piece_start + piece_.bytes.size() / sizeof(Arrival);
  window_start_ = std::max(piece_start, before != nullptr ? before->end() : 0);
  const uint64_t end =
      next_range_ < ranges.size() ? std::min(piece_end, ranges[next_range_].index) : piece_end;
  window_ = {reinterpret_cast<const Arrival*>(piece_.bytes.data()) + (window_start_ - piece_start),
             end - window_start_};
}

ArrivalLog interleave(const std::vector<const ArrivalLog*>& logs, Spool& spool) {
  struct Source {
    ArrivalReader reader;
    std::vector<uint8_t> markings;
    uint64_t next = 0;
  };
  const ArrivalLog& earliest = **std::min_element(
      logs.begin(), logs.end(), [](auto* a, auto* b) { return a->when.from < b->when.from; });
  ArrivalLog joined(spool);
  joined.number_bits = earliest.number_bits;
  joined.first_number = earliest.first_number;

  std::vector<Source> sources;
  std::priority_queue<std::pair<Time, size_t>, std::vector<std::pair<Time, size_t>>, std::greater<>> heads;
  for (const ArrivalLog* log : logs) {
    heads.emplace(log->when.from, sources.size());
    Source& source = sources.emplace_back(Source{ArrivalReader(*log)});
    for (const MarkingUse& use : log->markings)
      source.markings.push_back(joined.marking_index(use.marking, use.when.from, use.first));
    joined.good_icrcs += log->good_icrcs;
    joined.detail = joined.detail.with(log->detail);
    for (const ContentCheck& check : log->checks()) joined.add(check);
    if (log->number_bits == 0) joined.number_bits = 0;
  }
  while (!heads.empty()) {
    const size_t index = heads.top().second;
    heads.pop();
    Source& source = sources[index];
    source.next =
        joined.add_from(source.reader, source.next, source.markings[source.reader.at(source.next).marking],
                        heads.empty() ? kForever : heads.top().first);
    if (source.next < logs[index]->size()) {
      heads.emplace(source.reader[source.next].time, index);
    } else {
      source.reader = ArrivalReader(*logs[index]);  // frees its piece
    }
  }
  return joined;
}

}  // namespace mcscope::analyzer
