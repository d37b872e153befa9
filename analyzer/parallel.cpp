#include "analyzer/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace mcscope::analyzer {

size_t usable_cores() {
  // More threads than this only wait for the disk, and each costs address space.
  constexpr int kMost = 8;
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::clamp(CPU_COUNT(&cores), 1, kMost) : kMost;
}

void in_parallel(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  size_t failed_at = count;
  const auto drain = [&] {
    for (size_t index = next++; index < count; index = next++) {
      try {
        work(index);
      } catch (...) {
        next = count;
        const std::lock_guard lock(mutex);
        if (index < failed_at) failure = std::current_exception(), failed_at = index;
      }
    }
  };
  {
    std::vector<std::jthread> threads;
    try {
      while (threads.size() + 1 < std::min(count, usable_cores())) threads.emplace_back(drain);
    } catch (const std::system_error&) {
      // Fewer threads do the same work.
    }
    drain();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mcscope::analyzer
