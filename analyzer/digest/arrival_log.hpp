// The log of one stream's packets at one place.
#pragma once

#include "analyzer/digest/range.hpp"
#include "analyzer/digest/spool.hpp"
#include "base/prefetch.hpp"

namespace mcscope::analyzer {

class ArrivalReader;

// In the order of arrival, which is evidence.
class ArrivalLog {
 public:
  static constexpr size_t kMaxMarkings = 256;

  explicit ArrivalLog(Spool& spool) : chunks_(spool, true) {}

  void add(const Arrival& arrival) {
    // Field by field: loading the whole, so soon after its parts were stored, would stall.
    commit(*new (reserve()) Arrival{arrival.time, arrival.frame_low, arrival.frame_high, arrival.marking,
                                    arrival.input, arrival.number, arrival.body, arrival.head, arrival.held,
                                    arrival.flags, arrival.length, arrival.ip_id});
  }
  // The same in two steps, for an arrival that is made in its place.
  void* reserve() {
    uint8_t* const room = chunks_.reserve(sizeof(Arrival));
    prefetch_next_line(*room);
    return room;
  }
  [[gnu::always_inline]] void commit(const Arrival& arrival) {
    if (size() == 0) {
      when = {arrival.time, arrival.time};
    } else {
      count_step(arrival);
    }
    if (arrival.flags != 0) {
      bad_icrcs += arrival.starts_bad_packet();
      summed += (arrival.flags & Arrival::kSummed) != 0;
    }
    if (arrival.length != last_.length || arrival.held != last_.held) note_size(arrival.length, arrival.held);
    MarkingUse& use = markings[arrival.marking];
    use.packets += (arrival.flags & Arrival::kContinuation) == 0;
    use.when.to = when.to = std::max(when.to, arrival.time);
    last_ = {arrival.number, arrival.body, arrival.ip_id, arrival.length, arrival.held, arrival.flags};
    chunks_.commit(sizeof arrival);
  }
  // The further messages of the packet that was just added.
  void add_continuations(const Arrival& first, uint32_t count) {
    const auto flags = static_cast<uint8_t>((first.flags | Arrival::kContinuation) & ~Arrival::kNewRun);
    for (; count > 0; --count) {
      new (chunks_.extend(sizeof first))
          Arrival{first.time, first.frame_low, first.frame_high, first.marking, first.input,  ++last_.number,
                  first.body, first.head,      first.held,       flags,         first.length, first.ip_id};
    }
  }
  void add(Range range);
  void add(const ContentCheck& check) { own_ranges().checks.push_back(check); }
  // Adds another log's arrival, or all of the range that starts there if that ends by `until`. Returns the
  // index after it. `marking` replaces its own.
  uint64_t add_from(ArrivalReader& other, uint64_t index, std::optional<uint8_t> marking = {},
                    Time until = kForever);
  [[gnu::always_inline]] void prefetch_end() const {
    __builtin_prefetch(chunks_.open_end());
    __builtin_prefetch(&markings[0].packets);
    __builtin_prefetch(&markings[0].when.to);
  }
  // The index of a marking. Past kMaxMarkings, all further ones count as the last.
  uint8_t marking_index(const Marking& marking, Time time, FrameRef at);

  // A log of the same stream and place, to which arrivals of this one can be added again.
  ArrivalLog emptied(Spool& spool) const;

  uint64_t size() const { return chunks_.size() / sizeof(Arrival) + in_ranges_; }
  uint64_t packets() const;
  uint64_t total() const { return forgotten_ + size(); }
  // Drops the arrivals before that index, or before its range. The markings go on counting them.
  void forget_before(uint64_t index);
  void close() { chunks_.close(); }
  // Drops them all, and goes on as if it had not.
  void hand_off();
  const ChunkLog& chunks() const { return chunks_; }
  std::span<const Range> ranges() const { return ranges_ ? ranges_->all : std::span<const Range>(); }
  std::span<const ContentCheck> checks() const {
    return ranges_ ? ranges_->checks : std::span<const ContentCheck>();
  }

  Interval when;
  std::vector<MarkingUse> markings;
  uint32_t number_bits = 0;   // 0 if the arrivals have no numbers
  uint64_t first_number = 0;  // with all its bits
  uint64_t good_icrcs = 0;
  uint64_t bad_icrcs = 0;
  Detail detail;
  uint64_t summed = 0;
  uint16_t shortest = UINT16_MAX;  // payload
  uint16_t longest = 0;
  uint8_t least_cut = wire::Fingerprint::kBodyBytes;  // the least `held` that is short of the payload
  uint8_t most_held = 0;
  // No more numbers than this can have come again: the steps back, and the leaps that may be such steps.
  uint64_t numbers_retraced = 0;
  Duration longest_silence = 0;  // between two arrivals of any kind
  // How often an arrival, against the one before it:
  uint64_t numbers_back = 0;  // has the same or a lower number
  uint64_t ip_ids_changed = 0;
  uint64_t ip_ids_back = 0;
  uint64_t repeats = 0;         // has the same content
  uint64_t stamps_stalled = 0;  // is no later than the latest so far

 private:
  static constexpr int64_t kLeap = 100;

  struct Ranges {
    std::vector<Range> all;
    std::vector<ContentCheck> checks;
  };

  Ranges& own_ranges();
  [[gnu::always_inline]] void count_step(const Arrival& arrival) {
    if (number_bits != 0) {
      const int64_t step = number_step(last_.number, arrival.number, number_bits);
      if (step != 1 || arrival.flags != 0) {
        numbers_back += step <= 0 || (arrival.flags & (Arrival::kNewRun | Arrival::kRepair)) != 0;
        numbers_retraced += step <= 0 ? 1 - step : step > kLeap ? step : 0;
      }
    }
    ip_ids_changed += arrival.ip_id != last_.ip_id;
    ip_ids_back += static_cast<int16_t>(arrival.ip_id - last_.ip_id) < 0;
    if (arrival.body == last_.body)
      repeats += (arrival.flags & last_.flags & Arrival::kSummed) == 0 || arrival.number == last_.number;
    longest_silence = std::max(longest_silence, arrival.time - when.to);
    stamps_stalled += arrival.time <= when.to && (arrival.flags & Arrival::kContinuation) == 0;
  }

  void note_size(uint16_t length, uint8_t held);

  ChunkLog chunks_;
  std::shared_ptr<Ranges> ranges_;  // shared with copies until one grows
  uint64_t in_ranges_ = 0;
  uint64_t forgotten_ = 0;
  struct {
    uint32_t number;
    uint32_t body;
    uint16_t ip_id;
    uint16_t length;
    uint8_t held;
    uint8_t flags;
  } last_{.held = UINT8_MAX};
};

// Reads a log at any index, and quickly at the next.
class ArrivalReader {
 public:
  explicit ArrivalReader(const ArrivalLog& log) : log_(&log) {}

  // Both are valid until another part of the log is read. from() stops at `end` or at the end of that part.
  std::span<const Arrival> from(uint64_t index, uint64_t end) {
    const Arrival& first = at(index);
    return {&first, std::min(end, window_start_ + window_.size()) - index};
  }
  const Arrival& at(uint64_t index) {
    if (index - window_start_ >= window_.size()) load(index);
    return window_[index - window_start_];
  }
  Arrival operator[](uint64_t index) { return at(index); }
  uint64_t size() const { return log_->size(); }

  // The range that holds the arrival, if one does.
  const Range* range_at(uint64_t index) { return log_->ranges().empty() ? nullptr : find_range(index); }
  // That index, or the first after it that is in no range. It suits a search for anything unusual.
  uint64_t past_ranges(uint64_t index) {
    while (const Range* range = range_at(index)) index = range->end();
    return index;
  }

 private:
  const Range* find_range(uint64_t index);
  void load(uint64_t index);

  const ArrivalLog* log_;
  std::span<const Arrival> window_;
  uint64_t window_start_ = 0;
  ChunkLog::Piece piece_;
  std::shared_ptr<Arrival[]> spelled_out_;  // a part of a range
  size_t next_range_ = 0;                   // the first that ends after the last index that was looked up
};

// One log of several files' arrivals, interleaved by time, with the order within each kept.
ArrivalLog interleave(const std::vector<const ArrivalLog*>& logs, Spool& spool);

}  // namespace mcscope::analyzer
