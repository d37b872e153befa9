#include "cli/command.hpp"

namespace mcscope::cli {

// Each is defined in commands/, in the file of its name.
Command run_command();
Command capture_command();
Command snapshot_command();
Command collect_command();
Command doctor_command();

std::vector<Command> all_commands() {
  return {
      run_command(),
      capture_command(),
      snapshot_command(),
      collect_command(),
      doctor_command(),
  };
}

}  // namespace mcscope::cli
