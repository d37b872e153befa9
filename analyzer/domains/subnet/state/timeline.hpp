#pragma once

#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {

// Adds the joins, leaves, lost memberships, MLID changes and SM starts, in no particular order.
void add_timeline(const SubnetState& fabric, const std::vector<bool>& group_wanted,
                  std::vector<TimelineEvent>& timeline);

}  // namespace mcscope::analyzer
