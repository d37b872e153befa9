#include "analyzer/ledger/match/number_cursor.hpp"

#include "analyzer/core/feed.hpp"

namespace mcscope::analyzer {
namespace {

// Numbers are counted with a sign. Where that would overflow, they go on from their low half, as a new run's
// do.
int64_t first_number_of(const ArrivalLog& log) {
  constexpr int64_t kRoom = int64_t{1} << 56;
  const auto number = static_cast<int64_t>(log.first_number);
  return number > INT64_MAX - kRoom || number < INT64_MIN + kRoom ? static_cast<uint32_t>(number) : number;
}

}  // namespace

void NumberCursor::start(uint64_t begin, uint64_t end, WrapGuide& guide) {
  index_ = begin;
  steady_end_ = 0;
  end_ = end;
  strays_.clear();
  jumps_.clear();
  next_stray_ = next_jump_ = 0;
  head.number = kNoNumber;
  top_ = kNoNumber;
  after_run_ = end < input_->logs.places[log_].log.size() ? clock_.to_common(arrivals_[end].time) : kForever;
  if (begin < end) survey(guide);
  advance();
}

uint64_t NumberCursor::count_steady(const Arrival& taken, int64_t step) {
  if (!head.arrival.is_plain() || head.arrival.marking != taken.marking) return 0;
  if (index_ >= steady_end_ || step != steady_step_) {
    const uint64_t end = next_jump_ < jumps_.size() ? jumps_[next_jump_].first : end_;
    steady_end_ =
        steady_end(arrivals_, index_, end, own_head(), static_cast<uint32_t>(steady_step_ = step), bits_);
  }
  return std::min(steady_end_ - index_, room_below(stray_number_, head.number, step));
}

SteadyMessages::AtLog NumberCursor::pass_steady(uint64_t count, int64_t step) {
  SteadyMessages::AtLog sum = sum_steady(arrivals_, own_head(), index_, count);
  for (Time* time : {&sum.when.from, &sum.mean_time, &sum.when.to}) *time = clock_.to_common(*time);
  index_ += count;
  set_head(arrivals_.at(index_ - 1));
  head.number = top_ += static_cast<int64_t>(count) * step;
  return sum;
}

uint64_t NumberCursor::pass_orderly(uint64_t index, int64_t& top, int64_t limit) {
  int64_t reached = top;
  for (const Arrival& arrival : arrivals_.from(index, end_ - 1)) {
    const int64_t number = reached + number_step(reached, arrival.number, bits_);
    if (!arrival.is_plain() || number < reached || number >= limit) break;
    reached = number;
    ++index;
  }
  top = reached;
  return index;
}

int64_t NumberCursor::number_outside(uint64_t index, const WrapGuide& guide) {
  Arrival last = arrivals_[index];
  int64_t climbed = 0;
  while (clock_.to_common(last.time) < guide.when().from && ++index < end_) {
    const Arrival& arrival = arrivals_.at(index);
    const int64_t step = number_step(last.number, arrival.number, bits_);
    if (step <= 0 || (arrival.flags & (Arrival::kOutside | Arrival::kBadIcrc)) != 0) continue;
    climbed += step;
    last = arrival;
  }
  const Time time = clock_.to_common(last.time);
  const int64_t base = guide.number_at(time);
  const int64_t range = int64_t{1} << bits_;
  int64_t step = number_step(base, last.number, bits_);
  if (time < guide.when().from && step > range / 16) step -= range;
  if (time > guide.when().to && step < -range / 16) step += range;
  return base + step - climbed;
}

void NumberCursor::survey(WrapGuide& guide) {
  const ArrivalLog& log = input_->logs.places[log_].log;
  const bool leads = guide.empty();
  const int64_t quarter = int64_t{1} << (std::min(bits_, 32U) - 2);
  const bool wraps = !leads && guide.span() >= quarter;
  std::optional<int64_t> top;
  int64_t marked = 0;
  Time last_time = 0;
  // A log without backward steps has nothing to set aside.
  const bool plain =
      log.numbers_back == 0 && log.bad_icrcs == 0 && (leads ? input_->logs.places.size() == 1 : !wraps);
  const int64_t between_marks = std::min<int64_t>(quarter / 8, 4096);
  for (uint64_t index = index_; index < end_ && !(plain && top); ++index) {
    if (top && !wraps && arrivals_.range_at(index) == nullptr)
      index = pass_orderly(index, *top, leads ? marked + between_marks : kNoNumber);
    const Arrival arrival = arrivals_[index];
    const bool announcement = (arrival.flags & Arrival::kAnnouncement) != 0;
    const bool repair = (arrival.flags & Arrival::kRepair) != 0;
    if ((arrival.flags & Arrival::kOutside) != 0 || (!top && repair)) continue;
    const auto near = [&](int64_t base) { return base + number_step(base, arrival.number, bits_); };
    int64_t number = top ? near(*top)
                     : leads
                         ? near(bits_ > 32 && (arrival.flags & Arrival::kNewRun) == 0 ? first_number_of(log)
                                                                                      : arrival.number)
                         : 0;
    if (!leads && (!top || (wraps && arrival.time - last_time > kMillisecond))) {
      const Time time = clock_.to_common(arrival.time);
      if (!top || guide.covers(time))
        number = std::max(top ? number : INT64_MIN, near(guide.number_at(time)));
      if (!top && !guide.covers(time) && input_->stream.feed && bits_ <= 16)
        number = number_outside(index, guide);
    }
    last_time = arrival.time;
    if (is_stray(arrival) || (top && number < *top)) {
      // A repair for another receiver may be of a message from before this capture.
      if (!announcement && !(repair && number < first()))
        strays_.emplace_back(Numbered{number, arrival}).arrival.time = clock_.to_common(arrival.time);
      continue;
    }
    if (!top || number != near(*top)) jumps_.emplace_back(index, number);
    if (leads && (!top || number - marked >= between_marks || index + 1 == end_)) {
      guide.note(clock_.to_common(arrival.time), marked = number);
    }
    top = number;
    // The rest of a range is in order too. Its last arrival may be the log's, which the guide notes.
    if (const Range* range = arrivals_.range_at(index);
        range != nullptr && index + 2 < std::min(range->end(), end_)) {
      uint64_t passed = std::min(range->end(), end_) - index - 2;
      if (leads) passed = std::min<uint64_t>(passed, (marked + between_marks - number) / range->step);
      index += passed;
      *top += static_cast<int64_t>(passed * range->step);
      last_time = range->time_of(index - range->index);
    }
  }
  std::stable_sort(strays_.begin(), strays_.end(),
                   [](const Numbered& a, const Numbered& b) { return a.number < b.number; });
  index_ = jumps_.empty() ? end_ : jumps_[0].first;
}

[[gnu::noinline]] void NumberCursor::advance(Message* message) {
  if (message == nullptr) stray_number_ = strays_.empty() ? kNoNumber : strays_[0].number;
  while (index_ < end_) {
    const uint64_t index = index_++;
    const Arrival& arrival = arrivals_.at(index);
    if (is_stray(arrival) || (arrival.flags & Arrival::kOutside) != 0) continue;
    const bool jumps = next_jump_ < jumps_.size() && jumps_[next_jump_].first == index;
    const int64_t number =
        jumps ? jumps_[next_jump_++].second : top_ + number_step(top_, arrival.number, bits_);
    if (!jumps && number < top_) continue;
    set_head(arrival);
    if (jumps || number > top_) {
      head.number = top_ = number;
      return;
    }
    if ((head.arrival.flags & Arrival::kAnnouncement) == 0) {
      add_copy(head.arrival, false, *message);
    } else {
      idle_until_ = head.arrival.time;
    }
  }
  head.number = kNoNumber;
}

void NumberCursor::take_strays(int64_t number, Message& message) {
  for (; next_stray_ < strays_.size() && strays_[next_stray_].number == number; ++next_stray_) {
    add_copy(strays_[next_stray_].arrival, true, message);
  }
  stray_number_ = next_stray_ < strays_.size() ? strays_[next_stray_].number : kNoNumber;
}

void NumberCursor::add_copy(const Arrival& arrival, bool late, Message& message) const {
  Sight& sight = message.at[log_];
  const bool corrupt = is_stray(arrival);
  if (sight.state != Sight::State::present) {
    sight.state = corrupt ? Sight::State::corrupt : Sight::State::present;
    sight.first = arrival;
    sight.late = late && !corrupt && (arrival.flags & Arrival::kRepair) == 0;
    return;
  }
  // The application's own heartbeats and retransmissions are new datagrams, not the network's copies.
  const Feed* const feed =
      input_->stream.numbering == Numbering::sequence ? input_->stream.feed.get() : nullptr;
  const bool sent_again =
      feed != nullptr && (((arrival.flags | sight.first.flags) & Arrival::kRepair) != 0 ||
                          arrival.ip_id != sight.first.ip_id || !same_content(arrival, sight.first) ||
                          (feed->is_custom() && arrival.time - sight.first.time > 100 * kMillisecond));
  const auto is_forgotten = [](const Arrival& one) {
    return one.is_elided() && one.body == Arrival::kUnknownVersion;
  };
  const bool may_be_copy =
      feed != nullptr && arrival.is_plain() && is_forgotten(arrival) && !is_forgotten(sight.first);
  message.doubtful |= may_be_copy;
  if (!corrupt && (!sent_again || may_be_copy)) message.extras.push_back({log_, arrival});
}

}  // namespace mcscope::analyzer
