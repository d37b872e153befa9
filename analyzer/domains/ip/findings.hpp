// The findings for members that a switch or router cut off.
#pragma once

#include "analyzer/domains/ip/cuts.hpp"

namespace mcscope::analyzer::ip {

// For messages that the ledger knows to have been sent. If no place saw them, `first` is only a guess.
FeedGap gap_of(const Stream& stream, PointId point, Time first, bool unseen, const Interval& between);
void diagnose_cuts(const Analysis& analysis, const Signalling& signalling, const Cuts& cuts,
                   Conclusions& out);

}  // namespace mcscope::analyzer::ip
