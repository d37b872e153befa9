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
  std::map<std::string, uint64_t> distress;  // discards, and the pauses that the port sends
};

// Watches the port for a moment.
PortCounts measure_port(const Port& port);

// Why a port with this load is better left alone; empty if it is quiet.
std::string why_busy(const Port& port, const PortCounts& load);

// Calls `alarm` once, from a thread of its own, if discards or pauses come over twice as fast as in `usual`.
class PortGuard {
 public:
  PortGuard(Port port, PortCounts usual, std::function<void(const std::string& why)> alarm);
  PortGuard(const PortGuard&) = delete;
  ~PortGuard();

 private:
  void watch(PortCounts last);

  const Port port_;
  PortCounts usual_;
  std::function<void(const std::string&)> alarm_;
  std::mutex mutex_;
  std::condition_variable ending_;
  bool ended_ = false;
  std::thread thread_;
};

}  // namespace mcscope::capture::verbs
