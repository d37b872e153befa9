#pragma once

#include "analyzer/ledger/classifier.hpp"

namespace mcscope::analyzer {

// Judges every message of the stream, and sums the results into it and its rows.
void add_up(const MatchInput& input, const std::vector<std::shared_ptr<Domain>>& domains, Stream& stream,
            std::span<Row> rows);

}  // namespace mcscope::analyzer
