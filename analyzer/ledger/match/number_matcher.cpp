// Matches by PSN or sequence number. Within a run each log is nearly sorted, so the logs are merged like
// sorted lists, with the few arrivals that are out of order set aside beforehand.
#include <algorithm>
#include <utility>

#include "analyzer/core/clock_reader.hpp"
#include "analyzer/core/feed.hpp"
#include "analyzer/ledger/match/runs.hpp"
#include "analyzer/ledger/match/steady.hpp"

namespace mcscope::analyzer {
namespace {

constexpr int64_t kEnd = INT64_MAX;
// Unless its protocol is known, a wider gap is a sender that chose a new starting number.
constexpr int64_t kWidestFilledGap = 1 << 22;

// A gap is judged in this many parts at most, each at its own time.
constexpr int64_t kGapParts = 1024;
constexpr int64_t kPartsEarned = 16;  // by each message that was seen

// How many steps from `number` stay below `limit`.
uint64_t room_below(int64_t limit, int64_t number, int64_t step) {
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
  void start(uint64_t begin, uint64_t end, WrapGuide& guide) {
    index_ = begin;
    steady_end_ = 0;
    end_ = end;
    strays_.clear();
    jumps_.clear();
    next_stray_ = next_jump_ = 0;
    head.number = kEnd;
    top_ = kEnd;
    after_run_ =
        end < input_->logs.places[log_].log.size() ? clock_.to_common(arrivals_[end].time) : kForever;
    if (begin < end) survey(guide);
    advance();
  }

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
  uint64_t count_steady(const Arrival& taken, int64_t step) {
    if (!head.arrival.is_plain() || head.arrival.marking != taken.marking) return 0;
    if (index_ >= steady_end_ || step != steady_step_) {
      const uint64_t end = next_jump_ < jumps_.size() ? jumps_[next_jump_].first : end_;
      steady_end_ =
          steady_end(arrivals_, index_, end, own_head(), static_cast<uint32_t>(steady_step_ = step), bits_);
    }
    return std::min(steady_end_ - index_, room_below(stray_number_, head.number, step));
  }
  // How many of that many steady messages have the other's content.
  uint64_t count_alike(NumberCursor& other, uint64_t count) {
    if (!same_content(head.arrival, other.head.arrival)) return 0;
    return analyzer::count_alike(arrivals_, index_, other.arrivals_, other.index_, count);
  }
  uint64_t count_until(uint64_t count, Time until) {
    return analyzer::count_until(arrivals_, index_, count, input_->clock(log_), until);
  }
  // The last of the row stays as the head, since copies of it may follow.
  SteadyMessages::AtLog pass_steady(uint64_t count, int64_t step) {
    SteadyMessages::AtLog sum = sum_steady(arrivals_, own_head(), index_, count);
    for (Time* time : {&sum.when.from, &sum.mean_time, &sum.when.to}) *time = clock_.to_common(*time);
    index_ += count;
    set_head(arrivals_.at(index_ - 1));
    head.number = top_ += static_cast<int64_t>(count) * step;
    return sum;
  }

  Time next_time() const { return head.number == kEnd ? after_run_ : head.arrival.time; }
  uint32_t log() const { return log_; }
  // The run's first number that came in order.
  int64_t first() const { return jumps_.empty() ? kEnd : jumps_[0].second; }
  // When a heartbeat last said that nothing new had been sent.
  Time idle_until() const { return idle_until_; }

  Numbered head{kEnd, {}};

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
  uint64_t pass_orderly(uint64_t index, int64_t& top, int64_t limit) {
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

  // A short number may have wrapped between this log's first arrival and the guide's first or last.
  int64_t number_outside(uint64_t index, const WrapGuide& guide) {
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

  // Sets aside what comes late, and notes where unwrapping needs the guide.
  void survey(WrapGuide& guide) {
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
        index = pass_orderly(index, *top, leads ? marked + between_marks : kEnd);
      const Arrival arrival = arrivals_[index];
      const bool announcement = (arrival.flags & Arrival::kAnnouncement) != 0;
      const bool repair = (arrival.flags & Arrival::kRepair) != 0;
      if ((arrival.flags & Arrival::kOutside) != 0 || (!top && repair)) continue;
      const auto near = [&](int64_t base) { return base + number_step(base, arrival.number, bits_); };
      int64_t number = top     ? near(*top)
                       : leads ? near(bits_ > 32 && (arrival.flags & Arrival::kNewRun) == 0
                                          ? static_cast<int64_t>(log.first_number)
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

  // advance() for the usual case, in which the very next arrival has a higher number.
  bool advance_plainly() {
    if (index_ >= end_ || next_jump_ < jumps_.size()) return false;
    const Arrival& arrival = arrivals_.at(index_);
    const int64_t step = number_step(top_, arrival.number, bits_);
    if (step <= 0 || !arrival.is_plain()) return false;
    ++index_;
    set_head(arrival);
    head.number = top_ += step;
    return true;
  }

  // Moves to the next higher number. Copies of the current one that come on the way belong to `message`.
  [[gnu::noinline]] void advance(Message* message = nullptr) {
    if (message == nullptr) stray_number_ = strays_.empty() ? kEnd : strays_[0].number;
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
    head.number = kEnd;
  }

  void take_strays(int64_t number, Message& message) {
    for (; next_stray_ < strays_.size() && strays_[next_stray_].number == number; ++next_stray_) {
      add_copy(strays_[next_stray_].arrival, true, message);
    }
    stray_number_ = next_stray_ < strays_.size() ? strays_[next_stray_].number : kEnd;
  }

  void add_copy(const Arrival& arrival, bool late, Message& message) const {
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
  int64_t stray_number_ = kEnd;
  Time after_run_ = kForever;
  Time idle_until_ = kAlways;
  std::vector<Numbered> strays_;
  std::vector<std::pair<uint64_t, int64_t>> jumps_;
  size_t next_stray_ = 0;
  size_t next_jump_ = 0;
};

class NumberMatcher final : public Matcher {
 public:
  explicit NumberMatcher(const MatchInput& input) : input_(input), starts_(split_into_runs(input)) {
    for (uint32_t log = 0; log < starts_.size(); ++log) {
      if (!starts_[log].empty()) cursors_.emplace_back(input_, log);
    }
    runs_ = starts_[cursors_[0].log()].size() - 1;
    message_.at.resize(starts_.size(), Sight{.next = kForever});
    const Feed* const feed = input.stream.feed.get();
    if (feed != nullptr && (!feed->is_custom() || feed->has_count || feed->has_session)) widest_gap_ = kEnd;
    compares_content_ = input.stream.numbering == Numbering::psn && !input.logs.has_elided_log();
    start_run();
  }

  const Message* next() override {
    if (input_.fill_gaps && message_.origin != Message::kNowhere) message_.before_gap = message_.first().at();
    if (!others_.empty()) return give_other();
    while (true) {
      int64_t number = kEnd;
      for (const NumberCursor& cursor : cursors_) number = std::min(number, cursor.lowest());
      if (number == kEnd) {
        if (++message_.run == runs_) return nullptr;
        start_run();
      } else if (input_.fill_gaps && last_ && number > *last_ + 1 && *last_ >= first_ &&
                 number - *last_ <= widest_gap_) {
        return unseen(number);
      } else if (gather(number)) {
        return &message_;
      }
    }
  }

  uint64_t count_steady() override {
    constexpr uint64_t kWorthPassing = 4;
    if (message_.origin == Message::kNowhere || !message_.extras.empty() || !alike_) return 0;
    NumberCursor& origin = *std::ranges::lower_bound(cursors_, message_.origin, {}, &NumberCursor::log);
    if (origin.head.number == kEnd) return 0;
    step_ = origin.head.number - *last_;
    if (step_ < 1 || step_ > (input_.fill_gaps ? 1 : INT16_MAX)) return 0;
    uint64_t count = UINT64_MAX;
    // The one that stood in the way last time is the likeliest to do so again.
    for (size_t tried = 0, next = hindering_; tried < cursors_.size();
         ++tried, next = next + 1 == cursors_.size() ? 0 : next + 1) {
      NumberCursor& cursor = cursors_[next];
      const Sight& sight = message_.at[cursor.log()];
      uint64_t own = 0;
      if (sight.state == Sight::State::absent) {
        own = room_below(cursor.lowest(), origin.head.number, step_);
      } else if (sight.state == Sight::State::present && !sight.late &&
                 cursor.head.number == origin.head.number) {
        own = cursor.count_steady(sight.first, step_);
      }
      if (own < count) count = own, hindering_ = next;
      if (count < kWorthPassing) return 0;
    }
    // An elided log's content is compared by its sums, and a feed's numbers are trusted.
    for (auto cursor = cursors_.begin(); compares_content_ && cursor != cursors_.end(); ++cursor) {
      if (&*cursor != &origin && message_.at[cursor->log()].state == Sight::State::present)
        count = cursor->count_alike(origin, count);
    }
    return count;
  }

  void pass_steady(uint64_t most, Time until, SteadyMessages& steady) override {
    steady.count =
        std::ranges::lower_bound(cursors_, message_.origin, {}, &NumberCursor::log)->count_until(most, until);
    if (steady.count == 0) return;
    steady.step = step_;
    steady.at.resize(message_.at.size());
    for (NumberCursor& cursor : cursors_) {
      if (message_.at[cursor.log()].state == Sight::State::present)
        steady.at[cursor.log()] = cursor.pass_steady(steady.count, step_);
    }
    *last_ += static_cast<int64_t>(steady.count) * step_;
    part_budget_ += kPartsEarned * static_cast<int64_t>(steady.count);
  }

 private:
  void start_run() {
    const auto size = [&](const NumberCursor* cursor) {
      return starts_[cursor->log()][message_.run + 1] - starts_[cursor->log()][message_.run];
    };
    std::vector<NumberCursor*> longest_first;
    for (NumberCursor& cursor : cursors_) longest_first.push_back(&cursor);
    std::stable_sort(longest_first.begin(), longest_first.end(),
                     [&](auto* a, auto* b) { return size(a) > size(b); });
    WrapGuide guide;
    for (NumberCursor* cursor : longest_first)
      cursor->start(starts_[cursor->log()][message_.run], starts_[cursor->log()][message_.run + 1], guide);
    last_.reset();
    first_ = kEnd;
    for (const NumberCursor& cursor : cursors_) first_ = std::min(first_, cursor.first());
  }

  // Two logs' copies of one number. Had elided ones been the same, their anchors would have aligned the
  // clocks.
  bool is_same(const Arrival& a, uint32_t log_a, const Arrival& b, uint32_t log_b) const {
    if (a.is_elided() || b.is_elided()) [[unlikely]]
      return input_.clock(log_a).domain == input_.clock(log_b).domain;
    return same_content(a, b);
  }

  // Whether it is a message: a number that came only in corrupt packets may itself be corrupt.
  bool gather(int64_t number) {
    message_.extras.clear();
    message_.doubtful = false;
    uint32_t origin = Message::kNowhere;
    Time time = kForever;
    bool announced = false;
    FrameRef announcement;
    Time announced_at = kAlways;
    alike_ = true;
    for (NumberCursor& cursor : cursors_) {
      if (cursor.head.number == number && (cursor.head.arrival.flags & Arrival::kAnnouncement) != 0) {
        announced = true;
        announcement = cursor.head.arrival.at();
        announced_at = cursor.head.arrival.time;
      }
      cursor.take(number, message_);
      const Sight& sight = message_.at[cursor.log()];
      if (sight.state != Sight::State::present) continue;
      if (origin != Message::kNowhere)
        alike_ &= is_same(sight.first, cursor.log(), message_.at[origin].first, origin);
      if (sight.first.time < time) time = sight.first.time, origin = cursor.log();
    }
    if (origin == Message::kNowhere) {
      if (input_.fill_gaps && announced && (!last_ || *last_ < first_)) {
        // A run that begins with a heartbeat goes on from there.
        last_ = number;
        message_.time = announced_at;
        message_.before_gap = announcement;
        return false;
      }
      if (!(input_.fill_gaps && last_ && (announced || number == *last_ + 1))) return false;
      time = message_.time;
      for (const NumberCursor& cursor : cursors_) {
        if (cursor.idle_until() < announced_at) time = std::max(time, cursor.idle_until());
      }
    }
    last_ = number;
    message_.number = number;
    message_.origin = origin;
    message_.time = time;
    message_.count = 1;
    part_budget_ += kPartsEarned;
    if (!alike_) separate();
    if (strangers_) part_clock_domains(input_, message_);
    return true;
  }

  // Copies that differ are either damaged, or different sends with one number that each place saw only one
  // of.
  void separate() {
    std::vector<uint32_t> present;
    for (const NumberCursor& cursor : cursors_) {
      if (message_.at[cursor.log()].state == Sight::State::present) present.push_back(cursor.log());
    }
    const auto sound = std::find_if(present.begin(), present.end(),
                                    [&](uint32_t log) { return input_.place(log).real_icrc; });
    if (sound != present.end()) message_.origin = *sound;
    const Arrival earliest = message_.first();
    for (const uint32_t log : present) {
      Sight& sight = message_.at[log];
      if (is_same(sight.first, log, earliest, message_.origin) ||
          input_.stream.numbering == Numbering::sequence)
        continue;
      if (sound != present.end() && (sight.first.flags & Arrival::kBadIcrc) != 0 &&
          sight.first.length == earliest.length && std::abs(sight.first.time - earliest.time) < kSecond) {
        sight.state = Sight::State::corrupt;
        continue;
      }
      strangers_ = strangers_ || input_.clock(log).domain != input_.clock(message_.origin).domain;
      auto other = std::find_if(others_.begin(), others_.end(), [&](const Message& held) {
        return is_same(held.first(), held.origin, sight.first, log);
      });
      if (other == others_.end()) {
        other =
            others_.insert(other, {message_.run, message_.number, sight.first.time, log, message_.at, {}});
        for (Sight& blank : other->at) blank = {.next = blank.next};
      }
      other->at[log] = sight;
      sight.state = Sight::State::absent;
      for (const ExtraCopy& extra : message_.extras) {
        if (extra.log == log) other->extras.push_back(extra);
      }
      std::erase_if(message_.extras, [&](const ExtraCopy& extra) { return extra.log == log; });
    }
    const auto look_ahead = [&](Message& message) {
      for (const NumberCursor& cursor : cursors_) message.at[cursor.log()].next = cursor.next_time();
    };
    look_ahead(message_);
    std::for_each(others_.begin(), others_.end(), look_ahead);
  }

  const Message* give_other() {
    if (strangers_) part_clock_domains(input_, others_.back());
    other_ = std::move(others_.back());
    others_.pop_back();
    return &other_;
  }

  // Nobody saw the next numbers; they are taken to have been sent at their share of the time until
  // `following`.
  const Message* unseen(int64_t following) {
    Time next_time = kForever;
    for (const NumberCursor& cursor : cursors_) {
      message_.at[cursor.log()] = {.next = cursor.next_time()};
      next_time = std::min(next_time, cursor.next_time());
    }
    const int64_t absent = following - *last_ - 1;
    if (std::exchange(gap_end_, following) != following || message_.origin != Message::kNowhere) {
      part_size_ = part_budget_ > 0 ? (absent + kGapParts - 1) / kGapParts : absent;
      for (const NumberCursor& cursor : cursors_) {
        if (cursor.idle_until() < next_time) message_.time = std::max(message_.time, cursor.idle_until());
      }
    }
    const int64_t count = std::min(part_size_, absent);
    if (next_time != kForever)
      message_.time += (next_time - message_.time) / ((absent + count - 1) / count + 1);
    message_.number = *last_ + 1;
    message_.count = count;
    *last_ += count;
    message_.origin = Message::kNowhere;
    message_.doubtful = false;
    message_.extras.clear();
    --part_budget_;
    return &message_;
  }

  MatchInput input_;
  std::vector<std::vector<uint64_t>> starts_;
  std::vector<NumberCursor> cursors_;
  size_t runs_ = 0;
  std::optional<int64_t> last_;
  int64_t first_ = 0;  // what came late from before it opens no gap
  int64_t widest_gap_ = kWidestFilledGap;
  int64_t gap_end_ = 0;
  int64_t part_size_ = 1;
  int64_t part_budget_ = 1024 * kGapParts;  // keeps a file of wild numbers from taking hours
  int64_t step_ = 1;
  size_t hindering_ = 0;
  bool compares_content_ = false;
  bool alike_ = true;  // the copies of the last message
  Message message_;
  std::vector<Message> others_;
  Message other_;
  bool strangers_ = false;  // captures that cannot be aligned have other content under one number
};

}  // namespace

std::unique_ptr<Matcher> match_by_number(const MatchInput& input) {
  return std::make_unique<NumberMatcher>(input);
}

}  // namespace mcscope::analyzer
