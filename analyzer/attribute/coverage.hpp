// How far the evidence reaches.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// Whether its own numbers would show that a message is missing.
bool shows_its_own_gaps(const Analysis& analysis, const Stream& stream);
// Whether that or a second point would show it.
bool can_show_loss(const Analysis& analysis, StreamId stream);

// The domains' entries, the wire's, and one for each stage and point that nothing could check.
std::vector<Coverage> complete_coverage(const Analysis& analysis);

// "; 57 other members were not recorded", where the SA lists more receivers than there are points.
std::string unrecorded_text(const Analysis& analysis);

}  // namespace mcscope::analyzer
