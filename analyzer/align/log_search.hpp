#pragma once

#include <algorithm>
#include <functional>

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

// Whether a field tells a log's packets apart, by a sample: its first, or from all over a long one.
template <class Field>
bool mostly_differ(const ArrivalLog& log, Field field) {
  constexpr size_t kSampled = 64;
  std::vector<uint32_t> values;
  ArrivalReader arrivals(log);
  const uint64_t step = log.size() > kSampled * kSampled ? log.size() / (4 * kSampled) | 1U : 1;
  for (uint64_t index = 0; index < log.size() && values.size() < (step == 1 ? kSampled : 4 * kSampled);
       index += step) {
    const Arrival& arrival = arrivals.at(index);
    if (!arrival.continues_packet() && !arrival.is_inner_segment())
      values.push_back(std::invoke(field, arrival));
  }
  std::ranges::sort(values);
  return (std::unique(values.begin(), values.end()) - values.begin()) * 2 > std::ssize(values);
}

}  // namespace mcscope::analyzer
