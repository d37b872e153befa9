// The one diagnosis engine: read, decode, align, track, make the ledger, diagnose.
#pragma once

#include <atomic>
#include <functional>

#include "analyzer/core/analysis.hpp"
#include "base/error.hpp"
#include "wire/capture_reader.hpp"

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

class Engine {
 public:
  explicit Engine(Options options);
  ~Engine();

  // Files, folders, "-" or NAME=FILE. Throws Error for what cannot be analysed.
  void open(const std::vector<std::string>& arguments);
  // Reads what has not been read yet, and returns whether there was any. With `following`, the files may
  // still grow, so a half-written block at the end is waited for. Throws Error or Cancelled.
  bool read(Progress& progress, bool following = false);

  // For a caller that has the frames itself: a named input, and then its frames in order, numbered from 1.
  InputId add_input(const std::string& path);
  void add_frame(InputId input, uint64_t number, uint32_t interface, const wire::InterfaceInfo& info,
                 const wire::Frame& frame);

  // The result of all that has been read. It does not change when more is read, and may be used on other
  // threads.
  std::shared_ptr<const Analysis> conclude(Progress& progress) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Opens, reads and concludes.
std::shared_ptr<const Analysis> analyze(const std::vector<std::string>& arguments,
                                        const Options& options = {}, Progress* progress = nullptr);

}  // namespace mcscope::analyzer
