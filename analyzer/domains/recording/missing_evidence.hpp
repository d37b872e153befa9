// Evidence that was asked for or given, and is not in the analysis.
#pragma once

#include <map>
#include <set>

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

// `failures` are what `collect` said of each point.
void diagnose_missing_captures(const Analysis& analysis, const std::map<PointId, Evidence>& failures,
                               Conclusions& out);
void ask_about_passed_over(const Analysis& analysis, Conclusions& out);
void ask_about_unreadable_points(const Analysis& analysis, Conclusions& out);

// The rows in which mergecap is known or likely to have put several hosts' copies on one interface.
std::set<std::pair<StreamId, PlaceId>> flattened_rows(const Analysis& analysis);
void ask_about_flattened_files(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
