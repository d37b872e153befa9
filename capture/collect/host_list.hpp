#pragma once

#include <string>
#include <vector>

namespace mcscope::capture {

constexpr size_t kMaxHosts = 4096;

struct Host {
  std::string destination;                  // as ssh takes it, perhaps with USER@
  std::string name;                         // of its point and its file
  std::vector<std::string> port_arguments;  // -i and -d; none if the agent is to choose
};

// Expands lists as Slurm and pdsh write them: "login1,rack[1-2]n[01-08,12]". A host that is named twice
// counts once. A list may also be an MPI hostfile, or the path of one. Throws, naming the part that is wrong.
std::vector<Host> expand_hosts(const std::vector<std::string>& lists);

// The hosts' names in one such list, which `option` gave.
std::vector<std::string> expand_names(std::string_view option, std::string_view list);

}  // namespace mcscope::capture
