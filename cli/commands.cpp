#include "cli/command.hpp"

namespace mcscope::cli {

// Each is defined in commands/, in the file of its name.

std::vector<Command> all_commands() { return {}; }

}  // namespace mcscope::cli
