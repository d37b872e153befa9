#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace mcscope::capture {

// "2,4-6", in the order given. Throws Error if it is no such list.
std::vector<int> parse_cpus(std::string_view list);

// Those of `cpus` on which the calling thread may run now.
std::vector<int> allowed_cpus(std::span<const int> cpus);

// Confines the calling thread. Throws Error if it may run on none of them.
void pin_thread(std::span<const int> cpus);

}  // namespace mcscope::capture
