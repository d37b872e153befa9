#pragma once

#include <fcntl.h>

#include "base/descriptor.hpp"

namespace mcscope::capture {

// Discards what the process writes to standard error for as long as it lives.
class MutedStandardError {
 public:
  MutedStandardError() : saved_(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)) {
    const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
    if (saved_ && nowhere) dup2(nowhere.get(), STDERR_FILENO);
  }
  MutedStandardError(const MutedStandardError&) = delete;
  ~MutedStandardError() {
    if (saved_) dup2(saved_.get(), STDERR_FILENO);
  }

 private:
  Descriptor saved_;
};

}  // namespace mcscope::capture
