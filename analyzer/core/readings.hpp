// What readings of counters show: one gives a total of unknown age, and two give a rise.
#pragma once

#include <map>

#include "analyzer/core/pasted.hpp"

namespace mcscope::analyzer {

// All the counters of one port or host at one moment.
struct Readout {
  struct Count {
    uint64_t value = 0;
    bool full = false;  // it has stopped at its maximum
    FrameRef at;
    bool may_be_cut = false;  // the text ends in it
  };

  FrameRef at;
  std::optional<PastedTime> time;
  int quoted = 0;  // as PastedLine::quoted
  std::map<std::string, Count> counts;
};

struct CounterChange {
  enum class Basis : uint8_t {
    rise,   // between two readings
    total,  // of one reading
    stuck,  // it was full before, so it cannot show a rise
  };

  std::string counter;
  Basis basis = Basis::rise;
  uint64_t amount = 0;
  bool at_least = false;  // the counter is full, or was cleared in between
  std::optional<Duration> took;
  std::optional<Interval> when;  // where the readings' times can be set beside a capture's
  FrameRef at;                   // the later reading
  Interval watched;              // from the first reading to the last, where `when` is known
};

// The readings may come in any order. Counters that stood still or are 0 are left out.
std::vector<CounterChange> changes_in(std::vector<Readout> readings);

// Sorts readings that do not say whose they are into series in which no counter falls.
std::vector<std::vector<Readout>> series_among(std::vector<Readout> readings);

// Counters are read late, and another host's clock is only near ours.
Interval with_slack(Interval when);

// " in 5 min, 25 a second", or nothing if the time is unknown.
std::string pace_text(uint64_t amount, std::optional<Duration> took);

}  // namespace mcscope::analyzer
