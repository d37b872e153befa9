// The ledger's rules: what it means that a message is absent from a place, or came twice.
#pragma once

#include <functional>

#include "analyzer/ledger/message.hpp"
#include "analyzer/track/tracker.hpp"

namespace mcscope::analyzer {

// What a message came to at one row's place.
struct Judgement {
  Outcome outcome = Outcome::received;  // received, missing, not_member or unknown
  Code cause;                           // why it is absent, or why it has extra copies
  const Sight* sight = nullptr;         // null if the place has no log of this stream
  uint32_t duplicates = 0;
  uint32_t capture_duplicates = 0;
  Time last_arrival = kAlways;  // if it is absent
};

// Goes through a stream's messages in order. Its rows come with their places and memberships, the wire of a
// point before its QPs.
class Judge {
 public:
  Judge(const MatchInput& input, std::span<const Row> rows, const Trackers& trackers);

  // Null at the end. Then judgements() has one entry per row.
  const Message* next();
  std::span<const Judgement> judgements() const { return judgements_; }
  // Whether an extra copy of the current message is the network's, and not the capture's own.
  bool is_duplicate(const ExtraCopy& extra) const;

 private:
  // Overlapping memberships, joined into one.
  struct Tenure {
    Interval when;
    bool joined;
    bool left;
  };
  struct Seat {
    PlaceId place;
    uint32_t log = Message::kNowhere;
    std::optional<size_t> port_row;  // of a QP: its point's wire, or else mirror
    IntervalSet blind;
    std::vector<Tenure> tenures;
    Time last_arrival = kAlways;
    bool last_shared = false;  // another place saw that message too
  };

  void judge_absent(const Seat& seat, Judgement& judgement) const;
  Code cause_of_loss(const Seat& seat, const Fate& fate, const Tenure* tenure) const;
  void judge_copies(const Seat& seat, Judgement& judgement) const;
  Fate fate_at(const Seat& seat, Time time, const Interval& between) const;
  bool seen_by(const std::function<bool(const Place&)>& which) const;
  const Marking& marking_of(uint32_t log, const Arrival& arrival) const;

  MatchInput input_;
  const Trackers& trackers_;
  std::vector<Seat> seats_;
  std::vector<Judgement> judgements_;
  std::unique_ptr<Matcher> matcher_;
  const Message* message_ = nullptr;
};

}  // namespace mcscope::analyzer
