// Finds and sums the stretches of a numbered log in which nothing is amiss, a whole range at a time.
#pragma once

#include "analyzer/ledger/match/message.hpp"

namespace mcscope::analyzer {

// The end of the plain arrivals from `index` on that each follow the one before by `step`, with its marking
// and no sooner. `before` is on its own clock. It may stop early, so as not to load more of the log.
uint64_t steady_end(ArrivalReader& arrivals, uint64_t index, uint64_t end, Arrival before, uint32_t step,
                    uint32_t bits);

// Of `count` such arrivals from `index` on, how many are no later than `until` on the common clock.
uint64_t count_until(ArrivalReader& arrivals, uint64_t index, uint64_t count, const Clock& clock, Time until);

// How many of `count` arrivals from each index on have the same content, where both logs hold it.
uint64_t count_alike(ArrivalReader& a, uint64_t index_a, ArrivalReader& b, uint64_t index_b, uint64_t count);

// Of `first`, which is the arrival before `index`, and those after it. Times stay on the log's own clock.
SteadyMessages::AtLog sum_steady(ArrivalReader& arrivals, const Arrival& first, uint64_t index,
                                 uint64_t count);

}  // namespace mcscope::analyzer
