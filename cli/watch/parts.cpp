#include "cli/watch/part.hpp"

namespace mcscope::cli {

// Each is defined in the file of its name.
std::unique_ptr<WatchPart> exec_part();
std::unique_ptr<WatchPart> hosts_part();
std::unique_ptr<WatchPart> metrics_part();
std::unique_ptr<WatchPart> save_part();
std::unique_ptr<WatchPart> table_part();
std::unique_ptr<WatchPart> this_host_part();

std::vector<std::unique_ptr<WatchPart>> watch_parts() {
  std::vector<std::unique_ptr<WatchPart>> parts;
  // The agents are started after it is known what they keep, and this host's only if there are no others.
  parts.push_back(save_part());
  parts.push_back(exec_part());
  parts.push_back(hosts_part());
  parts.push_back(metrics_part());
  parts.push_back(this_host_part());
  parts.push_back(table_part());  // it draws below what the others have said
  return parts;
}

}  // namespace mcscope::cli
