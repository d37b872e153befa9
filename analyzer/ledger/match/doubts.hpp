// Messages that look alike are matched by guessing, and a wrong guess looks like a loss, a copy or a change
// of order. This finds the signs of wrong guesses, and marks the messages of which nothing is then proven.
#pragma once

#include <map>

#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {

class Doubts {
 public:
  // The first cursor leads.
  Doubts(const MatchInput& input, MessageWindow& window, std::vector<ContentCursor>& cursors);

  // Looks for signs in the messages before position `end`, which all logs have been laid past.
  void survey(int64_t end);
  // Of a message that is about to leave the window.
  bool is_doubtful(const Pending& pending);

 private:
  struct Log {
    ContentCursor* cursor = nullptr;
    uint32_t id = 0;
    Interval span;  // from its first arrival to its last
    uint32_t domain = 0;
    bool gets_copies = false;
    bool by_count = false;  // nothing but their number ties its arrivals to the leader's
    struct Copy {
      Arrival arrival;
      Pending::Link original;
    };
    std::multimap<Time, Copy> copies;  // the late ones that the survey has not passed yet
    int64_t first_held = INT64_MAX;    // a position
    // Positions of messages that it and another log know by their content.
    int64_t first_known = INT64_MAX;
    int64_t last_known = -1;
    // Up to which position each of these counts.
    int64_t has_hole = -1;
    int64_t has_stray = -1;  // a message that the leader has a hole for
    int64_t suspect = -1;
    int64_t doubted_hole = -2;  // the position of the last doubtful message that it lacks

    // Whether it has messages on both sides of this one.
    bool surrounds(const Pending& pending) const {
      return first_held < pending.position && cursor->has_passed(pending);
    }
  };

  bool has_own_doubt(const Pending& pending) const;
  bool has_hole(const Log& log, const Pending& pending) const;
  bool is_guess(const Log& log, const Pending& pending) const;
  bool may_be_invented(const Pending& pending, bool stray) const;
  void note(Pending& pending);
  void note_shared(const Pending& pending);

  // In doubts_rivals.cpp: other readings of the same arrivals.
  const Pending* neighbour_at(uint32_t log, const Pending& pending, int64_t way) const;
  bool could_be(const Log& log, const Arrival& arrival, const Pending& pending) const;
  void weigh_copies_against_holes(Log& log, Pending& pending);
  bool is_inferred_copy(const Log& log, const Pending& pending, const Arrival& copy) const;
  bool may_be_a_twin(const Pending& pending) const;
  bool is_overtaken(const Log& log, const Pending& pending) const;
  bool is_out_of_step(const Log& log, const Pending& pending) const;
  bool is_matched_by_count(const Log& log) const;
  void weigh_arrivals(Pending& pending);

  const MatchInput& input_;
  MessageWindow& window_;
  std::vector<Log> logs_;  // as the cursors
  bool joined_;            // some log has joined datagrams, or may have
  bool any_blind_ = false;
  bool guesses_edges_ = false;
  int64_t next_ = 0;
};

}  // namespace mcscope::analyzer
