// Links and their ports' counters: which cable or adapter lost the packets, and which link is too slow.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kLinkDomain;

}  // namespace mcscope::analyzer
