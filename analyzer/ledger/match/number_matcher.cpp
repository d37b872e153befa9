// Matches by PSN or sequence number. Within a run each log is nearly sorted, so the logs are merged like
// sorted lists, with the few arrivals that are out of order set aside beforehand.
#include <algorithm>
#include <utility>

#include "analyzer/core/feed.hpp"
#include "analyzer/ledger/match/number_cursor.hpp"
#include "analyzer/ledger/match/runs.hpp"

namespace mcscope::analyzer {
namespace {

// Unless its protocol is known, a wider gap is a sender that chose a new starting number.
constexpr int64_t kWidestFilledGap = 1 << 22;

// A gap is judged in this many parts at most, each at its own time.
constexpr int64_t kGapParts = 1024;
constexpr int64_t kPartsEarned = 16;  // by each message that was seen

class NumberMatcher final : public Matcher {
 public:
  explicit NumberMatcher(const MatchInput& input) : input_(input), starts_(split_into_runs(input)) {
    for (uint32_t log = 0; log < starts_.size(); ++log) {
      if (!starts_[log].empty()) cursors_.emplace_back(input_, log);
    }
    runs_ = starts_[cursors_[0].log()].size() - 1;
    message_.at.resize(starts_.size(), Sight{.next = kForever});
    const Feed* const feed = input.stream.feed.get();
    if (feed != nullptr && (!feed->is_custom() || feed->has_count || feed->has_session))
      widest_gap_ = kNoNumber;
    compares_content_ = input.stream.numbering == Numbering::psn && !input.logs.has_elided_log();
    start_run();
  }

  const Message* next() override {
    if (input_.fill_gaps && message_.origin != Message::kNowhere) message_.before_gap = message_.first().at();
    if (!others_.empty()) return give_other();
    while (true) {
      int64_t number = kNoNumber;
      for (const NumberCursor& cursor : cursors_) number = std::min(number, cursor.lowest());
      if (number == kNoNumber) {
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
    NumberCursor& origin = origin_cursor();
    if (origin.head.number == kNoNumber) return 0;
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
    steady.count = origin_cursor().count_until(most, until);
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
  NumberCursor& origin_cursor() {
    return *std::ranges::lower_bound(cursors_, message_.origin, {}, &NumberCursor::log);
  }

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
    first_ = kNoNumber;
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
    if (part_size_ == 0) {
      part_size_ = part_budget_ > 0 ? (absent + kGapParts - 1) / kGapParts : absent;
      for (const NumberCursor& cursor : cursors_) {
        if (cursor.idle_until() < next_time) message_.time = std::max(message_.time, cursor.idle_until());
      }
    }
    const int64_t count = std::min(part_size_, absent);
    if (count == absent) part_size_ = 0;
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
  int64_t part_size_ = 0;                   // 0 between gaps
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
