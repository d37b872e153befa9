#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// Aligns the points that share no stream with any other, by what their agents recorded of the clock of
// `collect`. That is far coarser than shared messages are, so it comes after all other ways.
void align_by_collector(Analysis& analysis, const Alignment& alignment);

}  // namespace mcscope::analyzer
