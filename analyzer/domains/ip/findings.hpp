// The findings for members that a switch or router cut off.
#pragma once

#include "analyzer/domains/ip/cuts.hpp"

namespace mcscope::analyzer::ip {

// For a message that the ledger knows to have been sent.
FeedGap outage_of(const Stream& stream, PointId point, Time time, const Interval& between);
void diagnose_cuts(const Analysis& analysis, const Signalling& signalling, const Cuts& cuts,
                   Conclusions& out);

}  // namespace mcscope::analyzer::ip
