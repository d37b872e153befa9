// Delays and bursts: what the single packets' times come to.
#pragma once

#include <algorithm>
#include <optional>

#include "analyzer/core/basics.hpp"

namespace mcscope::analyzer {

// Above the least delay, which the clocks' offset hides.
struct DelayPercentiles {
  Duration p50 = 0;
  Duration p90 = 0;
  Duration p99 = 0;
  Duration most = 0;
};

// Keeps the least and the greatest delay, and an even choice of the others.
class DelaySampler {
 public:
  void add(Duration delay) {
    least_ = std::min(least_, delay);
    most_ = std::max(most_, delay);
    if (--until_next_ == 0) keep(delay);
  }
  void merge(const DelaySampler& other);
  // Nothing for too few delays, or if all are the same.
  std::optional<DelayPercentiles> percentiles() const;

 private:
  void keep(Duration delay);
  void thin();

  Duration least_ = kForever;
  Duration most_ = kAlways;
  uint32_t until_next_ = 1;
  uint32_t stride_ = 1;
  std::vector<Duration> kept_;
};

}  // namespace mcscope::analyzer
