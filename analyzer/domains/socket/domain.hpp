// The hosts' kernels and UDP sockets.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kSocketDomain;

void diagnose_socket(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
