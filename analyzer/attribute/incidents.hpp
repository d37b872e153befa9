#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// The findings as incidents, the most severe first. `incidents` are those of trace_shared_faults().
std::vector<Incident> make_incidents(const Analysis& analysis, std::vector<Incident> incidents);

}  // namespace mcscope::analyzer
