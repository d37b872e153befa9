#pragma once

#include "analyzer/ledger/judge.hpp"

namespace mcscope::analyzer {

// Judges every message of the stream, and sums the results into it and its rows.
void add_up(const MatchInput& input, const Trackers& trackers, Stream& stream, std::span<Row> rows);

}  // namespace mcscope::analyzer
