// What the ledger hands to attribution: the messages that went missing or came twice, and what was seen of
// them. A place is written down only when its circumstances change, so a run of messages that the same places
// missed costs the same however many places those are.
#pragma once

#include <map>

#include "analyzer/core/ledger.hpp"
#include "analyzer/digest/spool.hpp"

namespace mcscope::analyzer {

struct CountedMessage {
  uint64_t index = 0;  // in the stream, from 0
  uint64_t count = 1;  // as Message::count
  Time time = 0;
  std::optional<int64_t> number;
  FrameRef frame;  // where it was seen; if nowhere, the message before it
  uint32_t run = 0;
  uint32_t length = 0;
  bool unseen = false;
  uint32_t ports_reached = 0;
  uint32_t ports_missed = 0;
};

// One message at one row's place.
struct Circumstances {
  Outcome outcome = Outcome::received;  // or missing, or duplicated
  bool corrupt = false;
  std::optional<bool> reached_port;
  bool on_any_wire = false;
  bool never_left = false;  // the sender's own port was watched, and did not see it leave
  uint32_t extra_copies = 0;
  std::optional<uint32_t> port_row;  // of a QP: its point's wire, or else mirror
  const Marking* marking = nullptr;
  Interval between;
  Interval due;                // the message's time counts as the nearest within this
  std::optional<Time> joined;  // when the membership that it falls in was asked for
  FrameRef frame;              // of a damaged or extra copy

  bool operator==(const Circumstances&) const = default;
};

class MisdeliveryLog {
 public:
  explicit MisdeliveryLog(Spool& spool) : log_(spool) {}

  // A change holds from the next message that is added.
  void change(uint32_t row, const Circumstances& circumstances);
  void add(const CountedMessage& message);
  bool empty() const { return log_.size() == 0; }

  class Reader {
   public:
    explicit Reader(const MisdeliveryLog& log) : log_(&log.log_) {}
    // Moves to the next message, if there is one.
    bool next();
    const CountedMessage& message() const { return message_; }
    // By the row's index in its stream.
    const std::map<uint32_t, Circumstances>& rows() const { return rows_; }

   private:
    const ChunkLog* log_;
    ChunkLog::Piece piece_;
    uint64_t offset_ = 0;
    CountedMessage message_;
    std::map<uint32_t, Circumstances> rows_;
  };

 private:
  ChunkLog log_;
};

}  // namespace mcscope::analyzer
