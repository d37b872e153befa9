// Other hosts' joins are flooded into a capture, so a join with an unknown owner counts for a point only if
// the point's traffic starts or stops with it.
#pragma once

#include <set>

#include "analyzer/ledger/membership_table.hpp"

namespace mcscope::analyzer {

// `rows` is by stream. Adds the memberships that the traffic ties to points, and returns their streams.
std::set<StreamId> tie_by_traffic(const Analysis& analysis, const std::vector<std::vector<Row>>& rows,
                                  MembershipTable& members);

// A joiner that is no point's, beside a point that got nothing, may be total loss.
std::vector<OpenQuestion> ask_about_untied(const Analysis& analysis,
                                           const std::vector<std::vector<Row>>& rows,
                                           MembershipTable& members);

}  // namespace mcscope::analyzer
