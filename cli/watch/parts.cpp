#include "cli/watch/part.hpp"

namespace mcscope::cli {

// Each is defined in the file of its name.

std::vector<std::unique_ptr<WatchPart>> watch_parts() {
  std::vector<std::unique_ptr<WatchPart>> parts;
  return parts;
}

}  // namespace mcscope::cli
