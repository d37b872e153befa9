// Pairs the messages of two logs for their clocks, where one or both lack the content of most messages.
#pragma once

#include "analyzer/align/clock_fit.hpp"
#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {

// By numbers alone, so the times are only as good as the logs' detail. Empty if the payloads that both hold
// say that these are other messages, or if a number is there twice. `clock` is that of `theirs`.
std::vector<ClockPair> pair_by_numbers(const ArrivalLog& mine, const ArrivalLog& theirs, const Clock& clock);

}  // namespace mcscope::analyzer
