#include "capture/os/cpus.hpp"

#include <fmt/core.h>
#include <sched.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::capture {

std::vector<int> parse_cpus(std::string_view list) {
  std::vector<int> cpus;
  for (const std::string_view range : split(list, ',')) {
    const size_t dash = range.find('-');
    const auto first = parse_number(range.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parse_number(range.substr(dash + 1));
    if (!first || !last || *last < *first || *last >= CPU_SETSIZE) {
      throw Error(fmt::format("'{}' is not a list of CPUs such as 2,4-6", list));
    }
    for (uint64_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

std::vector<int> allowed_cpus(std::span<const int> cpus) {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof set, &set);
  std::vector<int> allowed;
  for (const int cpu : cpus) {
    if (CPU_ISSET(cpu, &set)) allowed.push_back(cpu);
  }
  return allowed;
}

void pin_thread(std::span<const int> cpus) {
  cpu_set_t set{};
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw Error(fmt::format("CPU {} is offline, or outside this process's cpuset", cpus.front()));
  }
}

}  // namespace mcscope::capture
