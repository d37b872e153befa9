// Messages that look alike are matched by guessing, and a wrong guess looks like a loss, a copy or a change
// of order. This finds the signs of wrong guesses, and marks the messages of which nothing is then proven.
#pragma once

#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {

class Doubts {
 public:
  // The first cursor leads.
  Doubts(const MatchInput& input, MessageWindow& window, std::vector<ContentCursor>& cursors);

  // Looks for signs in the messages before position `end`, which all logs have been laid past.
  void survey(int64_t end);
  // Of a message that is about to leave the window.
  bool is_doubtful(const Pending& pending) const;

 private:
  struct Log {
    ContentCursor* cursor = nullptr;
    uint32_t id = 0;
    Interval span;  // from its first arrival to its last
    uint32_t domain = 0;
    bool gets_copies = false;
    // Positions of messages that it and another log know by their content.
    int64_t first_known = INT64_MAX;
    int64_t last_known = -1;
    // Up to which position each of these counts.
    int64_t has_hole = -1;
    int64_t has_stray = -1;  // a message that the leader has a hole for
    int64_t suspect = -1;
  };

  bool has_hole(const Log& log, const Pending& pending) const;
  bool is_guess(const Log& log, const Pending& pending) const;
  bool may_be_invented(const Pending& pending, bool stray) const;
  void note(Pending& pending);
  void note_shared(const Pending& pending);

  const MatchInput& input_;
  MessageWindow& window_;
  std::vector<Log> logs_;  // as the cursors
  bool joined_;            // some log has joined datagrams, or may have
  bool any_blind_ = false;
  bool guesses_edges_ = false;
  int64_t next_ = 0;
};

}  // namespace mcscope::analyzer
