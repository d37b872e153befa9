// One log without numbers, laid against the window of messages as one text is laid against another.
#pragma once

#include "analyzer/ledger/match/message_window.hpp"

namespace mcscope::analyzer {

// What the stream as a whole is like, judged by the log that leads.
struct StreamTraits {
  uint64_t longest = 0;  // log
  Duration uncertainty = 0;
  Duration spacing = 0;  // the mean time between messages
  bool mostly_distinct = false;
};

class ContentCursor {
 public:
  // `wanted` is when its place can have received messages; empty if that is not known.
  ContentCursor(const MatchInput& input, uint32_t log, IntervalSet wanted);

  // The best leader, which sorts first, has each message once and in order.
  std::tuple<int, bool, bool, int64_t> rank();
  void start(MessageWindow& window, const StreamTraits& traits, bool leads);

  // Matches at most `most` arrivals up to `horizon`. Those that are new messages are left in insertions().
  void lay(Time horizon, uint64_t most, uint32_t run);
  const std::vector<MessageWindow::Insertion>& insertions() const { return insertions_; }
  // Inserting renumbers the window, so each lane holds on to its last match meanwhile.
  void hold();
  void resume();

  uint32_t log() const { return log_; }
  bool done() const { return index_ == size_; }
  // Of the arrival so many after the next; kForever past the end.
  Time time_ahead(uint64_t count) {
    return index_ + count < size_ ? clock_->to_common(arrivals_.at(index_ + count).time) : kForever;
  }

 private:
  struct Candidates {
    Pending* match = nullptr;
    Pending* original = nullptr;   // of which the arrival is a further copy
    bool interchangeable = false;  // the match is one of several equal messages, so it says nothing of order
  };

  bool has_quick_repeats();
  bool same(const Arrival& arrival, const Pending& pending) const;
  bool lacks(const Pending& pending) const { return pending.message.at[log_].state != Sight::State::present; }
  bool wanted(const Pending& pending) const;
  Candidates candidates(const Arrival& arrival) const;
  Candidates among_equals(const Arrival& arrival, const Interval& due) const;
  Candidates look_back(const Arrival& arrival, Pending* overdue) const;
  Pending* next_in_line(const Arrival& arrival) const;
  bool is_copy(const Arrival& arrival, const Pending& pending, bool only_equal) const;
  void match(const Arrival& arrival, Pending& pending, bool interchangeable);
  Pending& create(const Arrival& arrival, uint32_t run);

  const MatchInput* input_;
  uint32_t log_;
  const Clock* clock_;
  ArrivalReader arrivals_;
  uint64_t size_;
  IntervalSet wanted_;
  bool completions_;  // stamped when the program polled, which may be long after they arrived
  bool sends_;        // stamped before they left
  bool sees_ip_ids_;

  MessageWindow* window_ = nullptr;
  StreamTraits traits_;
  bool leads_ = false;
  Duration slack_ = 0;
  uint64_t index_ = 0;
  int64_t cursor_ = 0;     // the position after its furthest match
  int64_t shortfall_ = 0;  // how many of the leader's messages it must lack
  int64_t skipped_ = 0;    // how many it has passed over
  Time last_time_ = kAlways;
  Time batch_before_ = kAlways;
  const Pending* held_ = nullptr;
  std::vector<MessageWindow::Insertion> insertions_;
};

}  // namespace mcscope::analyzer
