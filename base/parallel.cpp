#include "base/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace mcscope {

size_t usable_cores() {
  // More threads than this only wait for the disk, and each costs address space.
  constexpr int kMost = 8;
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? std::clamp(CPU_COUNT(&cores), 1, kMost) : kMost;
}

namespace {

// A share of the cores, which nested and simultaneous calls all draw on.
class SpareCore {
 public:
  SpareCore() : granted_(++taken_ < static_cast<ptrdiff_t>(usable_cores())) {}
  SpareCore(const SpareCore&) = delete;
  SpareCore& operator=(const SpareCore&) = delete;
  ~SpareCore() { --taken_; }

  bool granted() const { return granted_; }
  // The caller's own core is free while it waits for these.
  static void join(std::vector<std::jthread>& threads) {
    if (threads.empty()) return;
    --taken_;
    threads.clear();
    ++taken_;
  }

 private:
  static inline std::atomic<ptrdiff_t> taken_ = 0;
  bool granted_;
};

}  // namespace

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
      while (threads.size() + 1 < count) {
        auto core = std::make_unique<SpareCore>();
        if (!core->granted()) break;
        threads.emplace_back([&drain, core = std::move(core)] { drain(); });
      }
    } catch (const std::system_error&) {
      // Fewer threads do the same work.
    }
    drain();
    SpareCore::join(threads);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mcscope
