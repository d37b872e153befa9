#pragma once

#include "analyzer/core/point.hpp"

namespace mcscope::analyzer {

// One message's time on a point's clock, and how much later it is on the common one.
using ClockPair = Clock::Knot;

// Offset and drift by medians, so that queueing and a few wrong pairs do not move them; a line for each
// stretch between steps of the clock. `pairs` is not empty.
Clock fit_clock(std::vector<ClockPair> pairs);

// Where each message could be one of several: the largest set of pairs that agree on an offset. Of sets about
// as large, the one nearest the hint wins; without one, of equally large sets that with the smallest offset.
std::vector<ClockPair> largest_agreement(std::vector<ClockPair> pairs, Duration tolerance,
                                         std::optional<Duration> hint = {});

}  // namespace mcscope::analyzer
