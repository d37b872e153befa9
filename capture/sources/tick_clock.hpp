#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/time.hpp"

namespace mcscope::capture {

// Maps an adapter's free-running ticks onto the system clock, which stamps all else in the file. The
// adapter's own idea of the time of day is right only where somebody runs PTP.
class TickClock {
 public:
  // Without a known rate, it takes two readings.
  TickClock() = default;
  // `mask` has the counter's bits: mlx4's wraps at 48.
  TickClock(uint64_t kilohertz, uint64_t mask)
      : unused_bits_(std::countl_zero(mask)), nominal_tick_length_(1e6 / static_cast<double>(kilohertz)) {}

  // Takes a reading of the clocks, several times a second, and steers towards the wall clock without jumping,
  // unless that did. `steady` gives the rate, which setting the wall clock must not disturb.
  void observe(uint64_t ticks, Duration steady, Time wall) {
    constexpr Duration kSteeringInterval = 40 * kMillisecond;
    const Duration elapsed = steady - steady_;
    const auto counted = static_cast<double>(anchored_ ? since_anchor(ticks) : 0);
    const Time predicted = time_of(ticks);
    if (tick_length_ == 0 || std::abs(wall - predicted) > kMillisecond) {
      const bool measure = nominal_tick_length_ == 0 && counted > 0;
      tick_length_ = measure ? static_cast<double>(elapsed) / counted : nominal_tick_length_;
      time_ = wall;
    } else if (elapsed >= kSteeringInterval && counted > 0) {
      // The rate just measured, and a quarter of the error over the next such interval.
      const Duration steered = elapsed + (wall - predicted) / 4;
      tick_length_ = static_cast<double>(steered) / counted;
      time_ = predicted;
    } else {
      return;
    }
    anchored_ = true;
    ticks_ = ticks;
    steady_ = steady;
  }

  Time time_of(uint64_t ticks) const { return time_ + static_cast<Duration>(nanoseconds_to(ticks)); }

  // For a stamp that may be of another clock. `now`, when the packet was read, then stands in for it.
  Time to_time(uint64_t ticks, Time now) const {
    constexpr double kOldest = 60.0 * kSecond;
    return tick_length_ == 0 || std::abs(nanoseconds_to(ticks)) > kOldest ? now
                                                                          : std::min(time_of(ticks), now);
  }

 private:
  int64_t since_anchor(uint64_t ticks) const {
    return static_cast<int64_t>((ticks - ticks_) << unused_bits_) >> unused_bits_;
  }
  double nanoseconds_to(uint64_t ticks) const {
    return static_cast<double>(since_anchor(ticks)) * tick_length_;
  }

  int unused_bits_ = 0;
  double nominal_tick_length_ = 0;
  double tick_length_ = 0;
  // The anchor: one moment on the three clocks.
  bool anchored_ = false;
  uint64_t ticks_ = 0;
  Duration steady_ = 0;
  Time time_ = 0;
};

}  // namespace mcscope::capture
