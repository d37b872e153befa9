// The larger parts of the page. Each is empty where the analysis has nothing for it.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/report/html/markup.hpp"

namespace mcscope::analyzer::html {

class Chart;

Markup delivery_matrix(const Analysis& analysis);
Markup stream_plots(const Analysis& analysis);
// Adds a stream's peak rates before losses and its delay, where they were measured. Returns their notes.
Markup add_timing_plots(const Analysis& analysis, StreamId id, Chart& chart);
// MLID use, and the members of InfiniBand groups.
Markup subnet_plots(const Analysis& analysis);

// At most `most` streams: those with faults or findings first, then the busiest.
std::vector<StreamId> notable_streams(const Analysis& analysis, size_t most);
// Says how many of `all` things were left out, if any.
Markup omitted(size_t all, size_t shown, std::string_view one);

extern const std::string_view kStyleSheet;

}  // namespace mcscope::analyzer::html
