// `mcscope capture`: chooses a source, runs the pipeline and the taps, and keeps the user informed.
#pragma once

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
