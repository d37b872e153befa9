// A watch on many hosts, as `mcscope watch --hosts` keeps it: agents behind ssh send digests to a live
// analysis.
#pragma once

#include "analyzer/live/live_analysis.hpp"
#include "capture/collect/host_options.hpp"
#include "capture/collect/watched_hosts.hpp"

namespace mcscope::gui {

// Throws Error, naming what is wrong. It reaches no host.
capture::CollectPlan watch_plan(const capture::HostOptions& hosts, const analyzer::OptionTexts& options);

// Its end hangs up on the hosts, which ends their agents.
struct HostWatch {
  // Throws Error.
  HostWatch(const capture::HostOptions& given, const analyzer::OptionTexts& options);

  // "3 of 4 hosts connected"
  std::string state() const;

  std::vector<std::string> names;
  analyzer::LiveAnalysis analysis;
  std::optional<capture::WatchedHosts> hosts;  // last, since its thread uses the analysis
};

}  // namespace mcscope::gui
