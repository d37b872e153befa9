#include "cli/watch/line_output.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "base/error.hpp"

namespace mcscope::cli {

std::string LineOutput::write(std::string_view lines) {
  constexpr size_t kMostWaiting = 16 << 20;
  if (waiting_.size() < kMostWaiting) {
    waiting_ += lines;
  } else {
    overflowed_ = overflowed_ || !lines.empty();
  }
  while (!waiting_.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(STDOUT_FILENO, waiting_.data(), waiting_.size()));
    if (written >= 0) {
      waiting_.erase(0, static_cast<size_t>(written));
      continue;
    }
    const int error = errno;
    if (error == EPIPE) throw os_error("standard output", error);
    if (std::exchange(error_, error) != 0) return {};
    return fmt::format("mcscope: warning: {}; the incidents wait in memory\n",
                       os_error("standard output", error).what());
  }
  error_ = 0;
  return {};
}

void LineOutput::finish() const {
  if (!waiting_.empty()) throw os_error("standard output", error_);
  if (overflowed_) throw Error("standard output failed for so long that some incidents were not written");
}

}  // namespace mcscope::cli
