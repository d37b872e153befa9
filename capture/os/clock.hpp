#pragma once

#include <ctime>

#include "base/time.hpp"

namespace mcscope::capture {

inline Duration read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

// Runs at the wall clock's pace, but is never set.
inline Duration steady_clock() { return read_clock(CLOCK_BOOTTIME); }

// Cheap enough for every burst, and good to a few milliseconds.
inline Duration coarse_clock() { return read_clock(CLOCK_MONOTONIC_COARSE); }

}  // namespace mcscope::capture
