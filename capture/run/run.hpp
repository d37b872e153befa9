// Runs a program with the tap library preloaded, and records it.
#pragma once

#include <vector>

#include "capture/agent/recording.hpp"

namespace mcscope::capture {

struct RunOptions {
  OutputOptions output;
  std::string point;
  std::vector<std::string> program;
  size_t ring_bytes = 8 << 20;  // for each thread; a power of two
  bool quiet = false;
};

// Returns the program's status as waitpid() gives it, with the signals that it passed on still blocked.
// Throws Error if the program cannot be started, or, once it has ended, if the file could not be written.
int run_program(const RunOptions& options);

}  // namespace mcscope::capture
