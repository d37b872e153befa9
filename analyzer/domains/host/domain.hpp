// The hosts' QPs and the programs that own them.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kHostDomain;

void diagnose_host(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
