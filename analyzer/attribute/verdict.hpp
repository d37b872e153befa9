#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// Adds the questions that the ledger leaves open, then sets the verdict and its headline.
void give_verdict(Analysis& analysis);

}  // namespace mcscope::analyzer
