// How long a feed may be silent.
#pragma once

#include <algorithm>

#include "analyzer/core/ledger.hpp"

namespace mcscope::analyzer {

constexpr Duration kLeastSilence = 3 * kSecond;

// At the place that got most, and whatever the window is.
inline uint64_t packets_of(const Stream& stream) {
  return std::ranges::max_element(stream.sightings, {}, &Stream::Sighting::packets)->packets;
}

// The shortest pause that is no part of a feed's rhythm, where `pace` is the usual time between its messages.
inline Duration long_pause(Duration pace) {
  return std::max(10 * kSecond, 100 * std::min(pace, kForever / 1600));
}

}  // namespace mcscope::analyzer
