// A lock that costs no atomic instruction while only one thread uses it, as most receive queues are used.
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "capture/run/tap/channel.hpp"
#include "capture/run/tap/table.hpp"

namespace mcscope::tap {

// A thread that takes it many times in a row becomes its owner, and from then on only marks that it is
// inside. The next other thread ends that for good, and has the kernel run the barrier that the owner leaves
// out.
class BiasedLock {
 public:
  // Takes milliseconds once, so it is not for the fast path. Unless it succeeds, no lock gets an owner.
  static void prepare() {
    if (!prepared) prepared = barrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  }

  void lock() {
    if (owner_.load(std::memory_order_relaxed) == &channel) {
      owner_inside_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (owner_.load(std::memory_order_acquire) == &channel) [[likely]]
        return;
      owner_inside_.store(false, std::memory_order_release);
    }
    lock_in_turn();
  }

  void unlock() {
    if (!held_in_turn_) return owner_inside_.store(false, std::memory_order_release);
    held_in_turn_ = false;
    turn_.unlock();
  }

 private:
  static constexpr uint32_t kTurnsToOwn = 1 << 15;  // more than filling a queue takes

  static bool barrier(int command) {
    const KeepErrno keep;
    return syscall(SYS_membarrier, command, 0, 0) == 0;
  }

  __attribute__((noinline)) void lock_in_turn() {
    turn_.lock();
    if (owner_.load(std::memory_order_relaxed) != nullptr) [[unlikely]]
      depose_owner();
    held_in_turn_ = true;
    if (deposed_) return;
    turns_ = std::exchange(last_, &channel) == &channel ? turns_ + 1 : 0;
    if (turns_ == kTurnsToOwn && prepared) owner_.store(&channel, std::memory_order_relaxed);
  }

  void depose_owner() {
    const KeepErrno keep;
    deposed_ = true;
    owner_ = nullptr;
    // The program may have forbidden the call since. No processor holds a store back for this long.
    if (!barrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) usleep(10'000);
    while (owner_inside_.load(std::memory_order_acquire)) sched_yield();
  }

  static inline std::atomic<bool> prepared = false;

  std::atomic<const ChannelWriter*> owner_ = nullptr;  // a thread is known by its channel's address
  std::atomic<bool> owner_inside_ = false;
  SpinLock turn_;
  bool held_in_turn_ = false;
  bool deposed_ = false;
  uint32_t turns_ = 0;
  const ChannelWriter* last_ = nullptr;
};

}  // namespace mcscope::tap
