// What the kernel's probes counted of one feed.
#pragma once

#include "analyzer/domains/socket/account.hpp"

namespace mcscope::analyzer {

struct FlowLosses {
  std::vector<KernelLoss> losses;      // before any socket
  std::vector<KernelDrops> overflows;  // at some socket
  // Those that no socket claimed, or that were freed for a reason which mcscope does not know.
  IntervalSet unclaimed;
  std::set<std::string> other_reasons;
};

FlowLosses flow_losses(const HostAccount& account, const Inflow& feed);

Code cause_of(KernelLoss::By by);

}  // namespace mcscope::analyzer
