#pragma once

#include <cmath>
#include <optional>

#include "wire/time.hpp"

namespace mcscope::capture {

// Turns an adapter's clock ticks into the system's time, from pairs of readings of both clocks.
class TickClock {
 public:
  // `steady` gives the rate, which setting the wall clock must not disturb.
  void observe(uint64_t ticks, Duration steady, Time wall) {
    if (observed_ && ticks > ticks_) {
      nanoseconds_per_tick_ = static_cast<double>(steady - steady_) / static_cast<double>(ticks - ticks_);
    }
    observed_ = true;
    ticks_ = ticks;
    steady_ = steady;
    wall_ = wall;
  }

  // `now` is when the packet was read. It stands in for a stamp that cannot be of this clock.
  Time to_time(uint64_t ticks, Time now) const {
    constexpr double kOldest = 60.0 * kSecond;
    const double since = static_cast<double>(static_cast<int64_t>(ticks - ticks_)) * nanoseconds_per_tick_;
    if (nanoseconds_per_tick_ == 0 || std::abs(since) > kOldest) return now;
    return std::min(wall_ + static_cast<Duration>(since), now);
  }

 private:
  bool observed_ = false;
  uint64_t ticks_ = 0;
  Duration steady_ = 0;
  Time wall_ = 0;
  double nanoseconds_per_tick_ = 0;
};

}  // namespace mcscope::capture
