// Each source address and port is a stream of its own, but a receiver sees one feed when a sender opens a new
// socket or a standby takes over.
#pragma once

#include "analyzer/domains/feed/gaps.hpp"

namespace mcscope::analyzer {

// Further apart than this, a stream repeats another; it does not stand in for it.
inline constexpr Duration kLongestLead = 5 * kSecond;

// A stretch without a restart, whoever sent it.
struct LineRun {
  Interval when;
  int64_t first = 0;
  int64_t last = 0;
  std::vector<StreamId> senders;  // the one that got furthest stands last
  // The numbers that none of them delivered, each list in order and without overlaps.
  std::vector<NumberGap> lost;
  std::vector<NumberGap> unjudged;
  std::vector<NumberGap> unwanted;  // empty once the run is in a finished line
};

// What a run did with some numbers.
enum class Fate : uint8_t { carried, lost, unjudged, outside };

// The gap in stretches of one fate each. `shift` turns its numbers into the run's.
std::vector<std::pair<NumberGap, Fate>> divide(const NumberGap& gap, const LineRun& run, int64_t shift = 0);
// How many of the numbers from `first` to `last` the run delivered.
uint64_t carried_by(const LineRun& run, int64_t first, int64_t last);

// A change of senders at which the numbers neither go on nor prove a loss.
struct Handover {
  StreamId before = 0;
  StreamId after = 0;
  Time time = 0;
  uint64_t last = 0;  // as on the wire
  uint64_t first = 0;
  bool new_session = false;
};

// The streams to one group and port that follow each other or take turns.
struct Line {
  std::vector<StreamId> streams;
  std::vector<LineRun> runs;        // by time, and never empty
  std::vector<NumberGap> relieved;  // gaps of one stream that another of them filled
  std::vector<Handover> doubts;
};

// Each stream that has messages and is counted by a feed's numbers is in one of them.
std::vector<Line> lines_of(const Analysis& analysis);

// Whether the row's place would have recorded the stream's group for all of that time.
bool listened(const Analysis& analysis, const Row& row, const Interval& when);
bool watched_anywhere(const Analysis& analysis, const Stream& stream, const Interval& when);

}  // namespace mcscope::analyzer
