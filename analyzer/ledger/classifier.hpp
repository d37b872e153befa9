// The ledger's rules: what it means that a message is absent from a place, or came twice.
#pragma once

#include <functional>

#include "analyzer/core/domain.hpp"
#include "analyzer/ledger/match/message.hpp"

namespace mcscope::analyzer {

// What a message came to at one row's place.
struct RowOutcome {
  Outcome outcome = Outcome::received;  // received, missing, not_member or unknown
  Code cause;                           // why it is absent, or why it has extra copies
  const Sight* sight = nullptr;         // null if the place has no log of this stream
  uint32_t duplicates = 0;
  uint32_t capture_duplicates = 0;
  Time last_arrival = kAlways;  // if it is absent
};

// Goes through a stream's messages in order. Its rows come with their places and memberships, the wire of a
// point before its QPs.
class Classifier {
 public:
  Classifier(const MatchInput& input, std::span<const Row> rows,
             const std::vector<std::shared_ptr<Domain>>& domains);

  // Null at the end. Then judgements() has one entry per row.
  const Message* next();
  std::span<const RowOutcome> results() const { return results_; }
  // Whether an extra copy of the current message is the network's, and not the capture's own.
  bool is_duplicate(const ExtraCopy& extra) const;

 private:
  // Overlapping memberships, joined into one.
  struct JoinedPeriod {
    Interval when;
    bool joined;
    bool left;
  };
  struct RowState {
    PlaceId place;
    uint32_t log = Message::kNowhere;
    std::optional<size_t> port_row;  // of a QP: its point's wire, or else mirror
    IntervalSet blind;
    std::vector<JoinedPeriod> periods;
    Time last_arrival = kAlways;
    bool last_shared = false;  // another place saw that message too
  };

  void classify_absent(const RowState& state, RowOutcome& result) const;
  Code cause_of_loss(const RowState& state, const Misdelivery& message, const JoinedPeriod* period) const;
  bool is_resent(const ExtraCopy& extra) const;
  void classify_copies(const RowState& state, RowOutcome& result) const;
  Misdelivery misdelivery_at(const RowState& state, Time time, const Interval& between) const;
  bool seen_by(const std::function<bool(const Place&)>& which) const;
  const Marking& marking_of(uint32_t log, const Arrival& arrival) const;

  MatchInput input_;
  const std::vector<std::shared_ptr<Domain>>& domains_;
  std::vector<RowState> states_;
  std::vector<RowOutcome> results_;
  std::unique_ptr<Matcher> matcher_;
  const Message* message_ = nullptr;
};

}  // namespace mcscope::analyzer
