#include "cli/command.hpp"

namespace mcscope::cli {

// Each is defined in commands/, in the file of its name.
Command analyze_command();
Command check_command();
Command why_command();
Command explain_command();
Command merge_command();
Command digest_command();
Command capture_command();
Command watch_command();
Command run_command();
Command snapshot_command();
Command collect_command();
Command doctor_command();
Command extcap_command();
Command describe_command();

std::vector<Command> all_commands() {
  return {
      analyze_command(), check_command(),   why_command(),    explain_command(),  merge_command(),
      digest_command(),  capture_command(), watch_command(),  run_command(),      snapshot_command(),
      collect_command(), doctor_command(),  extcap_command(), describe_command(),
  };
}

}  // namespace mcscope::cli
