// The one diagnosis engine. It reads inputs into digests, and takes those through the stages: at the end of
// the files, and for a pipe or growing files each time that the watermark moves.
#pragma once

#include <functional>

#include "analyzer/core/analysis.hpp"
#include "analyzer/core/progress.hpp"
#include "base/error.hpp"
#include "wire/capture_reader.hpp"

namespace mcscope::analyzer {

class Engine {
 public:
  explicit Engine(Options options);
  ~Engine();

  // Files, folders, "-" or NAME=FILE. Throws Error for what cannot be analysed.
  void open(const std::vector<std::string>& arguments);
  // Reads what has not been read yet, and returns whether there was any. With `following`, the files may
  // still grow, so a half-written block at the end is waited for, and the folders may gain files, as a ring
  // does. What was read of a file counts even after it has been deleted. Throws Error or Cancelled.
  bool read(Progress& progress, bool following = false);

  // For a caller that has the frames itself: a named input, and then its frames in order, numbered from 1.
  InputId add_input(const std::string& path);
  void add_frame(InputId input, uint64_t number, uint32_t interface, const wire::InterfaceInfo& info,
                 const wire::Frame& frame);

  // The result of all that has been read. It does not change when more is read, and may be used on other
  // threads.
  std::shared_ptr<const Analysis> conclude(Progress& progress) const&;
  // For the last time, in less memory.
  std::shared_ptr<const Analysis> conclude(Progress& progress) &&;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Opens, reads and concludes.
std::shared_ptr<const Analysis> analyze(const std::vector<std::string>& arguments,
                                        const Options& options = {}, Progress* progress = nullptr);

}  // namespace mcscope::analyzer
