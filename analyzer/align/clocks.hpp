#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// Gives each point its Clock, from the messages that it shares with points that already have one. The busiest
// point's clock is the common one, unless a reference is given.
void align_clocks(Analysis& analysis, const Alignment& alignment, std::optional<PointId> reference);

}  // namespace mcscope::analyzer
