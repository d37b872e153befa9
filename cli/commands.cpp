#include "cli/command.hpp"

namespace mcscope::cli {

// Each is defined in commands/, in the file of its name.
Command snapshot_command();

std::vector<Command> all_commands() {
  return {
      snapshot_command(),
  };
}

}  // namespace mcscope::cli
