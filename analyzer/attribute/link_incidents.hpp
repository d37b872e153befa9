// One link that loses in several groups, whose members differ, is still one fault.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// Makes one of those incidents of trace_shared_faults() that the domains place on the same link.
std::vector<Incident> merge_by_link(const Analysis& analysis, std::vector<Incident> incidents);

}  // namespace mcscope::analyzer
