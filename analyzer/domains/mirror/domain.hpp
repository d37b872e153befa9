// Which groups a mirror could see, and when, if it followed the programs of its host.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kMirrorDomain;

}  // namespace mcscope::analyzer
