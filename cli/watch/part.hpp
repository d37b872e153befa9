// `mcscope watch` is a loop around a live analysis. Its parts supply the streams and take the updates.
#pragma once

#include <memory>

#include "analyzer/live/live_analysis.hpp"
#include "cli/capture_arguments.hpp"

namespace mcscope::cli {

// What all parts may know. It outlives them.
struct WatchContext {
  const CaptureArguments& capture;
  analyzer::LiveAnalysis& analysis;
  bool json = false;
  // A part that brings other hosts' streams sets this in start(), and then this host is not captured.
  bool remote = false;
  // Whole lines for standard output, flushed at once. A part that draws on the terminal wraps it in start().
  std::function<void(std::string_view)> print;
};

// The calls come in this order, from one thread, and go to the parts in the order of watch_parts().
class WatchPart : public analyzer::Outlet {
 public:
  // They point into this object.
  virtual std::vector<Option> options() { return {}; }
  // It does nothing unless its options ask for it. Throws Error. SIGINT, SIGTERM and SIGHUP are blocked by
  // now.
  virtual void start(WatchContext& /*context*/) {}
  void take(const analyzer::LiveUpdate& /*update*/) override {}
  // Asks its streams to end, without waiting. They are read to their ends, and one last update follows.
  virtual void stop() {}
};

std::vector<std::unique_ptr<WatchPart>> watch_parts();

}  // namespace mcscope::cli
