// IGMP and MLD.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kIpDomain;

void diagnose_expired_memberships(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
