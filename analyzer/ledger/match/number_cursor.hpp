// Goes through one numbered log in the order of its numbers.
#pragma once

#include <algorithm>

#include "analyzer/core/clock_reader.hpp"
#include "analyzer/ledger/match/steady.hpp"
#include "base/prefetch.hpp"

namespace mcscope::analyzer {

constexpr int64_t kNoNumber = INT64_MAX;

// How many steps from `number` stay below `limit`.
inline uint64_t room_below(int64_t limit, int64_t number, int64_t step) {
  if (limit <= number) return 0;
  const uint64_t room = static_cast<uint64_t>(limit) - static_cast<uint64_t>(number) - 1;
  return step == 1 ? room : room / static_cast<uint64_t>(step);
}

struct Numbered {
  int64_t number;
  Arrival arrival;
};

// The longest log's unwrapped numbers over time. They tell the others how often the numbers wrapped while
// they saw nothing.
class WrapGuide {
 public:
  void note(Time time, int64_t number) { marks_.emplace_back(time, number); }
  bool empty() const { return marks_.empty(); }
  int64_t span() const { return marks_.back().second - marks_.front().second; }
  Interval when() const { return {marks_.front().first, marks_.back().first}; }
  bool covers(Time time) const { return marks_.front().first <= time && time <= marks_.back().first; }
  int64_t number_at(Time time) const {
    const auto next = std::partition_point(marks_.begin(), marks_.end(),
                                           [&](const auto& mark) { return mark.first <= time; });
    return (next == marks_.begin() ? next : next - 1)->second;
  }

 private:
  std::vector<std::pair<Time, int64_t>> marks_;
};

// One log's part of a run, in the order of its numbers.
class NumberCursor {
 public:
  NumberCursor(const MatchInput& input, uint32_t log)
      : input_(&input),
        clock_(input.clock(log)),
        log_(log),
        bits_(input.stream.number_bits),
        arrivals_(input.logs.places[log].log) {}

  // The first cursor to start a run fills the guide.
  void start(uint64_t begin, uint64_t end, WrapGuide& guide);

  int64_t lowest() const { return std::min(head.number, stray_number_); }

  // Fills in this place's sight of `number`.
  void take(int64_t number, Message& message) {
    Sight& sight = message.at[log_];
    sight.state = Sight::State::absent;
    sight.late = false;
    if (head.number == number) {
      if ((head.arrival.flags & Arrival::kAnnouncement) == 0) {
        sight.state = Sight::State::present;
        sight.first = head.arrival;
      }
      sight.next = head.arrival.time;
      if (!advance_plainly()) advance(&message);
    } else {
      sight.next = next_time();
    }
    if (stray_number_ == number) take_strays(number, message);
  }

  // How many messages from the head on come at that step, such that one more like them follows. `taken` is
  // the last arrival that was taken.
  uint64_t count_steady(const Arrival& taken, int64_t step);
  // How many of that many steady messages have the other's content.
  uint64_t count_alike(NumberCursor& other, uint64_t count) {
    if (!same_content(head.arrival, other.head.arrival)) return 0;
    return analyzer::count_alike(arrivals_, index_, other.arrivals_, other.index_, count);
  }
  uint64_t count_until(uint64_t count, Time until) {
    return analyzer::count_until(arrivals_, index_, count, input_->clock(log_), until);
  }
  // The last of the row stays as the head, since copies of it may follow.
  SteadyMessages::AtLog pass_steady(uint64_t count, int64_t step);

  Time next_time() const { return head.number == kNoNumber ? after_run_ : head.arrival.time; }
  uint32_t log() const { return log_; }
  // The run's first number that came in order.
  int64_t first() const { return jumps_.empty() ? kNoNumber : jumps_[0].second; }
  // When a heartbeat last said that nothing new had been sent.
  Time idle_until() const { return idle_until_; }

  Numbered head{kNoNumber, {}};

 private:
  void set_head(const Arrival& arrival) {
    head.arrival = arrival;
    head.arrival.time = clock_.to_common(own_time_ = arrival.time);
  }
  Arrival own_head() const {
    Arrival arrival = head.arrival;
    arrival.time = own_time_;
    return arrival;
  }
  bool is_stray(const Arrival& arrival) const {
    return arrival.flags != 0 && input_->is_corrupt(log_, arrival);
  }

  // Passes over sound arrivals that carry on from `top` and stay below `limit`, but never over the last one.
  uint64_t pass_orderly(uint64_t index, int64_t& top, int64_t limit);

  // A short number may have wrapped between this log's first arrival and the guide's first or last.
  int64_t number_outside(uint64_t index, const WrapGuide& guide);

  // Sets aside what comes late, and notes where unwrapping needs the guide.
  void survey(WrapGuide& guide);

  // advance() for the usual case, in which the very next arrival has a higher number.
  bool advance_plainly() {
    if (index_ >= end_ || next_jump_ < jumps_.size()) return false;
    const Arrival& arrival = arrivals_.at(index_);
    const int64_t step = number_step(top_, arrival.number, bits_);
    if (step <= 0 || !arrival.is_plain()) return false;
    ++index_;
    // Hundreds of logs are read side by side, which is more than the processor follows by itself.
    prefetch_next_line(arrival);
    set_head(arrival);
    head.number = top_ += step;
    return true;
  }

  // Moves to the next higher number. Copies of the current one that come on the way belong to `message`.
  void advance(Message* message = nullptr);

  void take_strays(int64_t number, Message& message);

  void add_copy(const Arrival& arrival, bool late, Message& message) const;

  const MatchInput* input_;
  ClockReader clock_;
  uint32_t log_;
  uint32_t bits_;
  ArrivalReader arrivals_;
  uint64_t index_ = 0;
  uint64_t end_ = 0;
  uint64_t steady_end_ = 0;
  int64_t steady_step_ = 1;
  Time own_time_ = 0;  // the head's, on its own clock
  int64_t top_ = 0;
  int64_t stray_number_ = kNoNumber;
  Time after_run_ = kForever;
  Time idle_until_ = kAlways;
  std::vector<Numbered> strays_;
  std::vector<std::pair<uint64_t, int64_t>> jumps_;
  size_t next_stray_ = 0;
  size_t next_jump_ = 0;
};

}  // namespace mcscope::analyzer
