// Standard output for weeks: each line is written at once, and what a full disk refuses is written later.
#pragma once

#include <string>
#include <string_view>

namespace mcscope::cli {

class LineOutput {
 public:
  // Also with no lines, to try again. Returns a warning when the output has just begun to fail. Throws Error
  // if nobody reads it any more.
  std::string write(std::string_view lines);
  // Throws Error if lines were lost or are still waiting.
  void finish() const;

 private:
  std::string waiting_;
  int error_ = 0;
  bool overflowed_ = false;
};

}  // namespace mcscope::cli
