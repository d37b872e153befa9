// Evidence that was asked for or given, and is not in the analysis.
#pragma once

#include <map>

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

// `failures` are what `collect` said of each point.
void diagnose_missing_captures(const Analysis& analysis, const std::map<PointId, Evidence>& failures,
                               Conclusions& out);
void ask_about_passed_over(const Analysis& analysis, Conclusions& out);
void ask_about_unreadable_points(const Analysis& analysis, Conclusions& out);
// Of the files that repeat their messages with no sign of a merge, but which nothing vouches for.
void ask_whether_merged(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
