// The hosts' QPs and the programs that own them.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kHostDomain;

}  // namespace mcscope::analyzer
