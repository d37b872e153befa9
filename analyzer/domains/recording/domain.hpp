// The recording's own faults.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kRecordingDomain;

void diagnose_capture(const Analysis& analysis, Conclusions& out);

}  // namespace mcscope::analyzer
