// Measures the traffic at a port just before each of its losses.
#pragma once

#include "analyzer/ledger/totals.hpp"

namespace mcscope::analyzer {

// Adds to Row::timing for the losses that the logs still reach. `ledgers` and `logs` are by stream.
void measure_bursts(const Analysis& analysis, const std::vector<StreamLogs>& logs,
                    std::vector<StreamLedger>& ledgers);

}  // namespace mcscope::analyzer
