// What a stream's own numbers say.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kFeedDomain;

}  // namespace mcscope::analyzer
