#pragma once

#include "analyzer/core/bisect.hpp"
#include "analyzer/core/point.hpp"
#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {

// The first arrival from index `low` on that is no earlier than `time` on the common clock, or the log's
// size. It is the quicker the nearer that is.
inline uint64_t first_from(ArrivalReader& arrivals, const Clock& clock, Time time, uint64_t low = 0) {
  const auto earlier = [&](uint64_t index) { return clock.to_common(arrivals.at(index).time) < time; };
  uint64_t high = low;
  for (uint64_t step = 1; high < arrivals.size() && earlier(high); step *= 2) {
    low = high + 1;
    high += step;
  }
  return partition_index(low, std::min(high, arrivals.size()), earlier);
}

}  // namespace mcscope::analyzer
