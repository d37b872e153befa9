// The larger parts of the page. Each is empty where the analysis has nothing for it.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/report/html/markup.hpp"

namespace mcscope::analyzer::html {

Markup delivery_matrix(const Analysis& analysis);
Markup stream_plots(const Analysis& analysis);
// MLID use, and the members of InfiniBand groups.
Markup subnet_plots(const Analysis& analysis);

// At most `most` streams: those with faults or findings first, then the busiest.
std::vector<StreamId> notable_streams(const Analysis& analysis, size_t most);
// Says how many of `all` things were left out, if any.
Markup omitted(size_t all, size_t shown, std::string_view one);

extern const std::string_view kStyleSheet;

}  // namespace mcscope::analyzer::html
