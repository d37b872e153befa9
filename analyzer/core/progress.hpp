#pragma once

#include <atomic>

#include "base/error.hpp"

namespace mcscope::analyzer {

// Shared with a thread that shows progress or cancels.
struct Progress {
  std::atomic<uint64_t> done = 0;   // bytes of input
  std::atomic<uint64_t> total = 0;  // 0 while unknown
  std::atomic<bool> cancel = false;
};

class Cancelled : public Error {
 public:
  Cancelled() : Error("cancelled") {}
};

}  // namespace mcscope::analyzer
