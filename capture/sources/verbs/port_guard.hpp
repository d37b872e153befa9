// A sniffer copies the whole port across PCIe. These keep that from costing the applications anything.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "capture/sources/verbs/port.hpp"

namespace mcscope::capture::verbs {

// The port's counters at one time, or their rises over some time.
struct PortCounts {
  double seconds = 0;
  std::optional<uint64_t> bytes;  // in both directions
  uint64_t packets = 0;
  std::map<std::string, uint64_t> discards;
  std::map<std::string, uint64_t> pauses;  // that the port sends
  bool sees_distress = true;               // else those two stay 0, whatever happens
};

// Watches the port for a moment, and for longer if it pauses: pauses that soon end are left out.
PortCounts measure_port(const Port& port);

// Why a port with this load is better left alone; empty if it is quiet.
std::string why_busy(const Port& port, const PortCounts& load);

// Calls `alarm` once, from a thread of its own, if discards come over twice as fast as in `usual`, or pauses
// keep doing so. Where it can see neither, a port that stays busy counts instead, unless it `may_be_busy`.
class PortGuard {
 public:
  PortGuard(Port port, PortCounts usual, bool may_be_busy, std::function<void(const std::string& why)> alarm);
  PortGuard(const PortGuard&) = delete;
  ~PortGuard();

 private:
  void watch(PortCounts last);

  const Port port_;
  const PortCounts usual_;
  const bool may_be_busy_;
  const std::vector<std::string> netdevs_;
  std::function<void(const std::string&)> alarm_;
  std::mutex mutex_;
  std::condition_variable ending_;
  bool ended_ = false;
  std::thread thread_;
};

}  // namespace mcscope::capture::verbs
