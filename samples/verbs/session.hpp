#pragma once

#include "samples/verbs/options.hpp"

namespace mcscope::sample {

// Sets up, says "ready" on standard error, sends or receives, and prints the counts. Returns the exit status.
int run(const Options& options);

}  // namespace mcscope::sample
