// The ledger's rules: what it means that a message is absent from a place, or came twice.
#pragma once

#include <functional>

#include "analyzer/ledger/match/message.hpp"
#include "analyzer/ledger/misdeliveries.hpp"

namespace mcscope::analyzer {

// What a message came to at one row's place.
struct RowOutcome {
  Outcome outcome = Outcome::received;  // received, missing, not_member or unknown
  Reason reason = Reason::none;         // for the last two
  const Sight* sight = nullptr;         // null if the place has no log of this stream
  uint32_t duplicates = 0;
  uint32_t capture_duplicates = 0;
  Time last_arrival = kAlways;  // if it is absent
};

// How far a stream has been counted.
struct Bookmark {
  FrameRef frame;            // of the last message that any place saw
  uint32_t number = 0;       // of that arrival
  uint64_t since_frame = 0;  // messages, from the first one in that frame on
  uint64_t messages = 0;     // in all
  Time time = kAlways;       // of that frame
  Time watermark = kAlways;
};

// The part of a stream's logs that is counted in one go: from a bookmark up to the next watermark.
struct Pass {
  Bookmark from;
  Time watermark = kForever;
};

// Goes through a stream's messages in order. Its rows come with their places and memberships, the wire of a
// point before its QPs.
class Classifier {
 public:
  Classifier(const MatchInput& input, std::span<const Row> rows, const Pass& pass);

  // The pass's next message within Analysis::window, or null at its end. results() has one entry per row.
  const Message* next();
  // Passes over the next messages, `most` and up to `until` at most, for which results() holds too. They are
  // followed by one more of that kind. The result is valid until the next call.
  const SteadyMessages& pass_steady(uint64_t most, Time until);
  std::span<const RowOutcome> results() const { return results_; }
  // Of a row at which the current message is missing or has duplicates.
  const Circumstances& circumstances(size_t row) const { return states_[row].circumstances; }
  // Just past the current message.
  const Bookmark& bookmark() const { return bookmark_; }
  // The run of the message before the first that next() gave.
  uint32_t run_before() const { return run_before_; }
  // Whether an extra copy of the current message is the network's, and not the capture's own.
  bool is_duplicate(const ExtraCopy& extra) const;

 private:
  // Overlapping memberships, joined into one.
  struct JoinedPeriod {
    Interval when;
    bool joined;
    bool left;
    Interval at_most;  // with the memberships' doubt
  };
  struct RowState {
    PlaceId place;
    uint32_t log = Message::kNowhere;
    std::optional<uint32_t> port_row;  // of a QP: its point's wire, or else mirror
    std::vector<uint32_t> other_logs;  // of a port: those of its point's other receiving places
    IntervalSet blind;
    std::vector<JoinedPeriod> periods;
    Time last_arrival = kAlways;
    Time last_sent = kForever;  // when that message was first seen anywhere
    bool unmatched = false;     // its log cannot be compared with the others
    bool last_shared = false;   // another place saw that message too
    Circumstances circumstances;
  };

  bool is_final(const Message& message);
  void pass_uncounted(Time until);
  void classify();
  Duration margin_at(const Clock& clock) const;
  Duration queue_at(const RowState& state, Duration margin) const;
  Time same_outcome_until(const RowState& state, const RowOutcome& result) const;
  void classify_absent(RowState& state, RowOutcome& result) const;
  void classify_copies(RowState& state, RowOutcome& result) const;
  Circumstances circumstances_at(const RowState& state, const Interval& due, const Interval& between) const;
  bool is_resent(const ExtraCopy& extra) const;
  bool is_doubtful() const { return message_->doubtful || input_.logs.merged; }
  bool never_left(Time time) const;
  bool seen_by(const std::function<bool(const Place&)>& which) const;
  const Marking& marking_of(uint32_t log, const Arrival& arrival) const;

  MatchInput input_;
  Bookmark bookmark_;
  Time watermark_;
  bool resuming_;
  SteadyMessages steady_;
  uint64_t passed_since_frame_ = 0;
  uint32_t run_before_ = 0;
  std::optional<size_t> sender_row_;  // its wire
  std::vector<RowState> states_;
  std::vector<RowOutcome> results_;
  std::unique_ptr<Matcher> matcher_;
  const Message* message_ = nullptr;
};

}  // namespace mcscope::analyzer
