#pragma once

#include <string>
#include <vector>

namespace mcscope {

// "h2 and h3", or "login1 and n[001-030,041]" as pdsh and Slurm write it. A list that is still very long ends
// in "and 120 more".
std::string hosts_text(const std::vector<std::string>& names);

}  // namespace mcscope
