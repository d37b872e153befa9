// Puts the times that a tap wrote into a file's frames in place of the capture's own.
#pragma once

#include <cstdlib>

#include "wire/tap_stamps.hpp"

namespace mcscope::analyzer {

class TapClock {
 public:
  // `number` counts the file's frames. Only data frames show by their length that something follows.
  bool may_apply(const wire::Frame& frame, Bytes payload, uint64_t number) const {
    constexpr uint64_t kAlwaysTried = 16;
    return has_trailers_ || number <= kAlwaysTried || wire::may_have_tap_stamp(frame, payload);
  }

  // A tap may count in TAI, and frames without a stamp must keep their place, so its clock is set to the
  // capture's at the first stamp, and again if either is stepped.
  std::optional<wire::TapStamp> stamp_of(const wire::Frame& frame) {
    std::optional<wire::TapStamp> stamp = wire::tap_stamp(frame, has_trailers_ ? offset_ : std::nullopt);
    if (!stamp) return std::nullopt;
    has_trailers_ |= stamp->port.has_value();
    if (!offset_ || std::abs(stamp->time + *offset_ - frame.time) > kSecond)
      offset_ = frame.time - stamp->time;
    stamp->time += *offset_;
    return stamp;
  }

 private:
  std::optional<Duration> offset_;
  bool has_trailers_ = false;
};

}  // namespace mcscope::analyzer
