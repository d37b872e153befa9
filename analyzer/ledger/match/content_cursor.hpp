// One log without numbers, laid against the window of messages as one text is laid against another.
#pragma once

#include "analyzer/core/clock_reader.hpp"
#include "analyzer/ledger/match/likeness.hpp"

namespace mcscope::analyzer {

// An equal message further off in time than this is another heartbeat.
constexpr Duration kLongestDelay = 100 * kMillisecond;

// Nor is one that lies more messages back than this.
constexpr int64_t kFurthestSwap = 8;

// Among more messages than this, two are likely to agree in 16 bits.
constexpr int64_t kFewToCollide = 256;

// What the stream as a whole is like, judged by the log that leads.
struct StreamTraits {
  uint64_t longest = 0;  // log
  Duration uncertainty = 0;
  Duration spacing = 0;  // the mean time between messages
  bool mostly_distinct = false;
  bool inner_segments = false;  // some log has them
  uint32_t leader = 0;          // log
};

class ContentCursor {
 public:
  // `wanted` is when its place can have received messages; empty if that is not known.
  ContentCursor(const MatchInput& input, uint32_t log, IntervalSet wanted);

  // The best leader, which sorts first, has each message once and in order. A `poor` log tells fewer
  // messages apart than another.
  using Rank = std::tuple<int, bool, bool, bool, int64_t>;
  Rank rank(bool poor);
  void start(MessageWindow& window, const StreamTraits& traits, bool leads);
  // Compares a few arrivals with the leader's, and from then on relies only on the fields that agree.
  IntactFields calibrate(const ContentCursor& leader);

  void set_likeness(const Likeness& likeness);
  // Matches at most `most` arrivals up to `horizon`. Those that are new messages are left in insertions().
  void lay(Time horizon, uint64_t most, uint32_t run);
  const std::vector<MessageWindow::Insertion>& insertions() const { return insertions_; }
  // Inserting renumbers the window, so each cursor holds on to its last match meanwhile.
  void hold();
  void resume();

  uint32_t log() const { return log_; }
  bool done() const { return index_ == size_; }
  // Of the arrival so many after the next; kForever past the end.
  Time time_ahead(uint64_t count) {
    return index_ + count < size_ ? clock_.to_common(arrivals_.at(index_ + count).time) : kForever;
  }
  // The same, less the delay that its messages have lately had.
  Time due_ahead(uint64_t count) { return index_ + count < size_ ? time_ahead(count) - lag_ : kForever; }
  bool compares_ip_ids() const { return compares_ip_ids_; }
  Duration spacing() const { return traits_.spacing; }
  const Likeness& likeness() const { return likeness_; }
  // Whether, since the last call, it has matched in a way that a wrong guess would explain.
  bool has_stumbled() { return std::exchange(stumbled_, false); }
  bool has_passed(const Pending& pending) const { return pending.position < cursor_; }

 private:
  struct Candidates {
    Pending* match = nullptr;
    Pending* original = nullptr;   // of which the arrival is a further copy
    bool interchangeable = false;  // the match is one of several equal messages, so it says nothing of order
    bool alike = false;            // if it is a new message, an earlier one has its content
  };

  // On the common clock, and without what cannot be relied on.
  Arrival arrival_at(uint64_t index) {
    Arrival arrival = arrivals_[index];
    arrival.time = clock_.to_common(arrival.time);
    arrival.flags &= kept_flags_;
    return arrival;
  }
  bool same(const Arrival& arrival, const Pending& pending) const;
  bool lacks(const Pending& pending) const { return !pending.is_at(log_); }
  // A run of another day has segments of the same length.
  bool is_contemporary(const Pending& pending) const {
    return pending.message.origin == Message::kNowhere ||
           input_->clock(pending.message.origin).domain == input_->clock(log_).domain;
  }
  bool wanted(const Pending& pending) const;
  bool blames_leader(const Arrival& arrival, const Pending& pending);
  void match(const Arrival& arrival, Pending& pending, bool interchangeable);
  Pending& create(const Arrival& arrival, uint32_t run);

  // In content_calibration.cpp, with rank() and calibrate().
  bool has_quick_repeats();

  // In content_candidates.cpp: which messages an arrival may be.
  // The window's only message with this content; `several` if there are more, or may be.
  Pending* only_equal(const Arrival& arrival, bool& several) const;
  Pending* only_equal_in(size_t index, const Arrival& arrival, bool& several, bool& too_long) const;
  bool is_by_chance(const Arrival& arrival, const Pending& pending);
  bool goes_on_from(const Pending& pending);
  bool leader_covers(const Arrival& arrival) const;
  Pending* first_match(const Arrival& arrival);
  Candidates candidates(const Arrival& arrival);
  Candidates among_equals(const Arrival& arrival, const Interval& due);
  Candidates look_back(const Arrival& arrival, Pending* overdue);
  Pending* next_in_line(const Arrival& arrival) const;

  // In content_copies.cpp: whether a repeat is a copy.
  bool is_copy(const Arrival& arrival, const Pending& pending, bool unique);
  bool keeps_own_beat();
  bool ip_ids_wrapped_since(const Pending& pending);
  bool replays(const Arrival& arrival, const Pending& pending);

  // In content_timing.cpp: which of several equal messages an arrival on a wire is.
  std::optional<Candidates> by_timing(const Arrival& arrival);
  bool is_open(const Arrival& arrival, const Pending& pending) const {
    return same(arrival, pending) && lacks(pending);
  }
  std::optional<Candidates> before_anchor(const Arrival& arrival);
  bool is_quick_repeat(const Arrival& arrival) const;
  Candidates surplus(const Arrival& arrival);
  bool keeps_rhythm(uint64_t index, int64_t position);
  bool sets_the_pace(const Arrival& arrival, int64_t position);
  int64_t passable(int64_t position);

  // In content_segments.cpp: where one side shows joined datagrams.
  Candidates for_inner_segment(const Arrival& arrival);
  Pending* inner_segment_for(const Arrival& arrival);

  const MatchInput* input_;
  uint32_t log_;
  ClockReader clock_;
  ArrivalReader arrivals_;
  uint64_t size_;
  IntervalSet wanted_;
  bool completions_;  // stamped when the program polled, which may be long after they arrived
  bool sends_;        // stamped before they left
  bool sees_ip_ids_;
  bool compares_ip_ids_;  // with other places'
  uint8_t kept_flags_ = UINT8_MAX;

  MessageWindow* window_ = nullptr;
  StreamTraits traits_;
  Likeness likeness_;
  bool leads_ = false;
  bool stumbled_ = false;
  bool timed_ = false;  // a follower on a wire, whose stamps tell equal messages apart
  bool replaying_ = false;
  bool steady_ = true;  // its last two matches had one delay
  uint16_t last_ip_id_ = 0;
  Duration slack_ = 0;
  Duration jitter_ = 0;               // of a stamp against the leader's, when nothing holds either up
  Duration lag_ = 0;                  // of its last match behind the leader
  Pending::Link last_;                // its last arrival's message
  Pending::Link last_sure_;           // its furthest match that was no guess
  std::optional<Arrival> heartbeat_;  // its last arrival that several messages equalled
  int64_t first_match_ = INT64_MAX;   // a position, which insertions before it leave a little too low
  uint64_t none_passable_before_ = 0;
  std::optional<int64_t>
      lacking_;  // how many of the leader's messages it lacks up to its end, by their count
  uint64_t index_ = 0;
  int64_t cursor_ = 0;     // the position after its furthest match
  int64_t shortfall_ = 0;  // how many of the leader's messages it must lack
  int64_t skipped_ = 0;    // how many it has passed over
  Time last_time_ = kAlways;
  Time batch_before_ = kAlways;
  // Equal arrivals need not search the whole window again, as long as no other log is laid.
  struct NoneOverdue {
    Arrival like;
    int64_t before;
  };
  std::optional<NoneOverdue> none_overdue_;
  const Pending* held_ = nullptr;
  std::vector<MessageWindow::Insertion> insertions_;
};

}  // namespace mcscope::analyzer
