// Message identity. A matcher turns the places' arrivals into one sequence of messages, by number or by
// content.
#pragma once

#include <memory>
#include <span>

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// A queue or a pause may hold up a place's messages for this long.
constexpr Duration kLongestQueue = 10 * kSecond;

// A message at one of its stream's logs. Times are on the common clock.
struct Sight {
  enum class State : uint8_t { absent, present, corrupt };

  Arrival first;  // unless absent
  Time next;      // if absent: the place's next arrival, or kForever
  State state;
  bool late;     // it came after a later message
  bool guessed;  // the arrival may as well be another message
};

struct ExtraCopy {
  uint32_t log;
  Arrival arrival;
};

struct Message {
  static constexpr uint32_t kNowhere = UINT32_MAX;

  uint32_t run = 0;
  std::optional<int64_t> number;  // unwrapped
  Time time = 0;                  // when it was first seen
  uint32_t origin = kNowhere;     // the log that saw it then; none if only a gap in the numbers shows it
  std::vector<Sight> at;          // as StreamLogs::places
  std::vector<ExtraCopy> extras;
  FrameRef before_gap;  // where there is no origin: the last message that was seen

  uint64_t count = 1;  // where there is no origin, it may stand for this many numbers from `number`

  bool doubtful = false;  // nothing tells it from its neighbours, so its absence proves nothing

  const Arrival& first() const { return at[origin].first; }
};

// Messages in a row that fared as the one before them did: each log has them all once, or none.
struct SteadyMessages {
  struct AtLog {
    uint64_t first_index = 0;
    uint64_t packets = 0;
    uint64_t bytes = 0;
    uint32_t longest = 0;
    Duration longest_pause = 0;
    Interval when;
    Time mean_time = 0;
    FrameRef last_frame;
  };

  uint64_t count = 0;
  int64_t step = 1;       // from one number to the next
  std::vector<AtLog> at;  // as Message::at; only the present ones are filled in
};

class Matcher {
 public:
  virtual ~Matcher() = default;
  // Valid until the next call; null at the end.
  virtual const Message* next() = 0;
  // How many such messages follow the last one.
  virtual uint64_t count_steady() { return 0; }
  // Passes over `most` of them at most. Then next() gives one more like them, no later than `until`.
  virtual void pass_steady(uint64_t /*most*/, Time /*until*/, SteadyMessages& /*steady*/) {}
};

// One stream's logs, with all that is needed to judge them.
struct MatchInput {
  const Analysis& analysis;
  const Stream& stream;
  const StreamLogs& logs;
  bool fill_gaps;  // a number that nobody saw was a message too

  const Place& place(size_t log) const { return analysis.places[logs.places[log].place]; }
  const Clock& clock(size_t log) const { return analysis.point_of(logs.places[log].place).clock; }
  // A wrong ICRC counts only among right ones; some captures hold none that is real.
  bool is_corrupt(size_t log, const Arrival& arrival) const {
    return (arrival.flags & Arrival::kBadIcrc) != 0 && place(log).real_icrc;
  }
  // Many senders leave the IP ID at 0.
  bool sees_ip_ids(size_t log) const { return !stream.qpn && logs.places[log].log.ip_ids_changed > 0; }
  bool at_sender(size_t log) const {
    return stream.sender_point == place(log).point && place(log).kind != PlaceKind::qp;
  }
};

// For captures that are known to be of different times: order does not show that one lacks the other's
// message.
inline void part_clock_domains(const MatchInput& input, Message& message) {
  for (size_t log = 0; log < message.at.size() && message.origin != Message::kNowhere; ++log) {
    if (input.clock(log).domain != input.clock(message.origin).domain) message.at[log].next = kForever;
  }
}

// Reads the numbered logs only.
std::unique_ptr<Matcher> match_by_number(const MatchInput& input);

// Adds the other logs to the numbered logs' messages, if there are any. `wanted` tells, by log, when its
// place can have received messages; empty if that is not known.
std::unique_ptr<Matcher> match_by_content(const MatchInput& input, std::unique_ptr<Matcher> numbered,
                                          std::vector<IntervalSet> wanted);

// Of match_by_content()'s messages, leaves out the gaps in the numbers that unnumbered logs fill.
std::unique_ptr<Matcher> without_filled_gaps(std::unique_ptr<Matcher> all);

}  // namespace mcscope::analyzer
