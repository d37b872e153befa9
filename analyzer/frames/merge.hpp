// Writes an analysis's captures as one pcapng file, on the common clock, with findings as packet comments.
#pragma once

#include <functional>

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// Reads the inputs again, so they must be files. Returns the number of frames. Throws Error.
uint64_t merge(const std::shared_ptr<const Analysis>& analysis, const std::function<void(Bytes)>& write);

}  // namespace mcscope::analyzer
