// Which points lost, or got twice, the same messages.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// Incidents of fabric-loss and fabric-duplicate, still without words or findings. `pass_starts` gives each
// stream's first message that is not final yet.
std::vector<Incident> trace_shared_faults(const Analysis& analysis, const std::vector<uint64_t>& pass_starts);

// Adds later ones to those of the same points.
std::vector<Incident> merge_shared_faults(std::vector<Incident> earlier, const std::vector<Incident>& later);

}  // namespace mcscope::analyzer
