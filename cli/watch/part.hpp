// `mcscope watch` is a loop around a live analysis. Its parts supply the streams and take the updates.
#pragma once

#include <memory>

#include "analyzer/live/live_analysis.hpp"
#include "cli/capture_arguments.hpp"

namespace mcscope::cli {

// What all parts may know. It outlives them.
struct WatchContext {
  CaptureArguments& capture;
  analyzer::LiveAnalysis& analysis;
  bool json = false;
  // A part that brings other hosts' streams sets this in start(), and then this host is not captured.
  bool remote = false;
  size_t hosts = 1;
  size_t hosts_connected = 1;
  // Whole lines for standard output and standard error, written at once. A part that draws on the terminal
  // wraps them in start(). They are for the watch's own thread.
  std::function<void(std::string_view)> print;
  std::function<void(std::string_view)> tell;
  // How many bytes of its newest packets each agent keeps, and what tells another host's agent so.
  uint64_t keep = 0;
  std::vector<std::string> agent_arguments;
  // Gives a line to the agent behind a stream, without waiting. The part that starts the agents sets it.
  std::function<void(const std::string& stream, const std::string& line)> ask;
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
  // After that update. Throws Error if the watch ended because this part failed.
  virtual void finish() {}
};

std::vector<std::unique_ptr<WatchPart>> watch_parts();

}  // namespace mcscope::cli
