// IP multicast between the hosts: IGMP and MLD, snooping switches, routers and fragments.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kIpDomain;

}  // namespace mcscope::analyzer
