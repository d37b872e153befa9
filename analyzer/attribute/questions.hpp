#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// What the ledger leaves open: unknown messages, streams that nothing could be compared with, and captures
// that hold nothing.
std::vector<OpenQuestion> questions_of_ledger(const Analysis& analysis);

}  // namespace mcscope::analyzer
