// A copy that the leader has, or that comes after its message has left the window, is first taken for a new
// message. It shows itself when the other places have been laid: they have its content only once, earlier.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {

class LateCopies {
 public:
  LateCopies(const MatchInput& input, MessageWindow& window, const std::vector<ContentCursor>& cursors);

  // Turns such messages before position `end` into their places' extra copies.
  void fold(int64_t end);

 private:
  // How often one log had each content lately. It is read only as far as it is asked.
  class History {
   public:
    History(const ArrivalLog& log, const Clock& clock, ContentKey key)
        : arrivals_(log), clock_(clock), key_(key) {}

    // Whether just one arrival before `time` had this content, and none came since.
    bool had_once(const Arrival& arrival, Time time);

   private:
    ArrivalReader arrivals_;
    ClockReader clock_;
    ContentKey key_;
    uint64_t next_ = 0;
    absl::flat_hash_map<uint64_t, uint32_t> newer_;
    absl::flat_hash_map<uint64_t, uint32_t> older_;
    Time newer_since_ = kAlways;
  };

  bool is_witness(uint32_t log, const Pending& pending) const;
  bool sends_twice(uint32_t log);
  Pending* twin_of(const Pending& pending) const;
  std::optional<bool> is_copy_of(const Pending& pending, const Pending& twin, uint32_t witness) const;
  Pending* heartbeat_out_of_turn(const Pending& pending, uint32_t witness) const;
  bool left_the_window(const Pending& pending, uint32_t witness);
  History& history(uint32_t log);
  void move_copies(Pending& from, Pending* original, int64_t position);

  const MatchInput& input_;
  MessageWindow& window_;
  std::vector<uint32_t> by_rank_;      // the logs
  std::vector<bool> compares_ip_ids_;  // by log
  std::vector<Likeness> likeness_;     // by log
  std::map<uint32_t, bool> sends_twice_;
  std::map<uint32_t, History> histories_;
  // Of the messages that a witness lacks, by the log that had them first.
  struct Strays {
    uint64_t with_twin = 0;
    uint64_t without = 0;
  };
  std::vector<Strays> strays_;
  ContentKey history_key_;
  bool wide_key_ = false;  // 32 bits of it vary
  int64_t next_ = 0;
  int64_t replayed_ = 0;
};

}  // namespace mcscope::analyzer
