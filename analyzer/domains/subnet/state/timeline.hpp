#pragma once

#include "analyzer/core/fabric.hpp"

namespace mcscope::analyzer {

// Adds the joins, leaves, lost memberships, MLID changes and SM starts, in no particular order.
void add_timeline(const FabricState& fabric, const std::vector<bool>& group_wanted,
                  std::vector<TimelineEvent>& timeline);

}  // namespace mcscope::analyzer
