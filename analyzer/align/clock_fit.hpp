#pragma once

#include "analyzer/core/point.hpp"

namespace mcscope::analyzer {

// One message's time on a point's clock, and how much later it is on the common one.
using ClockPair = Clock::Knot;

// Which side of the pairs a queue can hold up: not the sender's.
enum class Queued : uint8_t { either, own, other };

// Offset and drift by the medians of the pairs that no queue held up; a line for each stretch between steps
// of the clock. `pairs` is not empty.
Clock fit_clock(std::vector<ClockPair> pairs, Queued side = Queued::either);

// Where each message could be one of several: the largest set of pairs that agree on an offset. Of sets about
// as large, the one nearest the hint wins; without one, of equally large sets that with the smallest offset.
std::vector<ClockPair> largest_agreement(std::vector<ClockPair> pairs, Duration tolerance,
                                         std::optional<Duration> hint = {});

}  // namespace mcscope::analyzer
