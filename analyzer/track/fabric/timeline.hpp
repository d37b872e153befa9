#pragma once

#include "analyzer/model/fabric.hpp"

namespace mcscope::analyzer {

// Adds the joins, leaves, lost memberships, MLID changes and SM starts, in no particular order.
void add_moments(const FabricState& fabric, const std::vector<bool>& group_wanted,
                 std::vector<Moment>& timeline);

}  // namespace mcscope::analyzer
