// Holds the switches' tables against the members of the same moment.
#pragma once

#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {

// A route that follows its join within this time was not ready yet, rather than missing.
constexpr Duration kRoutingTime = 2 * kSecond;

// At each reading of the tables, while the SM's own writes stood longest, and at the end.
std::vector<CheckedRoute> check_routes(const SubnetState& fabric);
// Whether no join or leave was changing the group's tree while the tables were read.
bool was_settled(const SubnetState& fabric, GroupId group, const TableReading& reading);

}  // namespace mcscope::analyzer
