// A sender that restarts may repeat numbers and payloads. This tells that from duplicates, and finds where
// each place's log passes from one run to the next.
#pragma once

#include "analyzer/ledger/match/message.hpp"

namespace mcscope::analyzer {

// By log: the index at which each run starts, and then the log's end. Empty for a log without numbers.
std::vector<std::vector<uint64_t>> split_into_runs(const MatchInput& input);

}  // namespace mcscope::analyzer
