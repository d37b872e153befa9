// The larger parts of the page. Each is empty where the analysis has nothing for it.
#pragma once

#include "analyzer/overview/replication.hpp"
#include "analyzer/report/html/markup.hpp"

namespace mcscope::analyzer::html {

class Chart;

Markup incident_list(const Analysis& analysis);
// Its number, as the list and the tree show it.
Markup incident_number(const Analysis& analysis, size_t incident);
Markup replication_figures(const Analysis& analysis, const Scope& scope);
Markup delivery_matrix(const Analysis& analysis, const Scope& scope, const Folds& folds);
Markup stream_plots(const Analysis& analysis, const Scope& scope, const Folds& folds);
// Adds a stream's peak rates before losses and its delay, where they were measured. Returns their notes.
Markup add_timing_plots(const Analysis& analysis, StreamId id, Chart& chart);
// MLID use, and the members of InfiniBand groups.
Markup subnet_plots(const Analysis& analysis);

// At most `most` streams: those with faults or findings first, then the busiest.
std::vector<StreamId> notable_streams(const Analysis& analysis, size_t most);
// Says how many of `all` things were left out, if any.
Markup omitted(size_t all, size_t shown, std::string_view one);

// The class of a node or a cell with that outcome.
const char* outcome_style(Outcome outcome);
Markup legend(const std::vector<std::pair<std::string, std::string_view>>& keys);
// Where the label is not the whole name, pointing at it shows that.
Markup labelled(const std::string& label, const std::string& name);
// It shows `summary` alone until it is opened.
Markup folded(const Markup& summary, const Markup& content);

extern const std::string_view kStyleSheet;

}  // namespace mcscope::analyzer::html
