// `mcscope capture`: chooses a source, runs the pipeline and the taps, and keeps the user informed.
#pragma once

#include <stop_token>

#include "capture/agent/capture_file.hpp"
#include "capture/sources/source.hpp"

namespace mcscope::capture {

struct AgentOptions {
  std::string backend = "auto";
  bool prefers_rdma = false;  // auto takes a source that misses RDMA packets only as a last resort
  SourceOptions source;
  OutputOptions output;
  std::string point;
  std::string groups;  // as the user gave them, joined by commas
  uint32_t snap_length = kMaxSnapLength;
  bool headers_only = false;
  uint32_t feed_header = 0;
  bool taps = true;
  std::optional<Duration> duration;
  std::optional<uint64_t> count;
  // It keeps this many bytes of the newest packets, and answers the requests for them that come here.
  uint64_t keep = 0;
  int requests = STDIN_FILENO;
  // For an agent within a watch, which takes the signals and the terminal itself.
  struct Owner {
    std::stop_token stop;
    std::function<void()> started;
  };
  std::optional<Owner> owner;
};

struct AgentResult {
  Totals totals;
  bool counts_drops = true;
  Duration duration = 0;
  std::string failure;  // why it ended early, if it did
};

// Runs until the duration or count is reached, or SIGINT, SIGTERM or SIGHUP. Throws Error if it cannot start.
// Without a port, it chooses one.
AgentResult run_agent(AgentOptions options);

}  // namespace mcscope::capture
