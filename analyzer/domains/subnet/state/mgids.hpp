// What an MGID says of its group.
#pragma once

#include <string_view>

#include "wire/gid.hpp"

namespace mcscope::analyzer {

std::string_view group_kind(const Gid& mgid);
bool is_solicited_node(const Gid& mgid);
// Every interface in every partition is in these.
bool is_link_control(const Gid& mgid);
// All routers, and the IGMP and MLD routers. Every host sends to these, and most subnets have no listener.
bool is_for_routers(const Gid& mgid);
// Equal for MGIDs that differ only in flags, scope, IPoIB or rdma_cm signature, or partition.
Gid likeness_of(const Gid& mgid);

}  // namespace mcscope::analyzer
