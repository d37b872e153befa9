// Taps on an Ethernet port's DCB settings and ethtool statistics. They only read, and need no privilege.
#pragma once

#include <map>

#include "capture/taps/qos/ethtool.hpp"
#include "capture/taps/tap.hpp"

namespace mcscope::capture {

// Each is null for a port whose driver has nothing of the kind.
std::unique_ptr<Tap> open_dcb_tap(const TapOptions& options, Recorder& recorder);
std::unique_ptr<Tap> open_ethtool_tap(const TapOptions& options, Recorder& recorder);

// The dcb module's entry point. It leaves `opened` null if none of the netdevs has DCB.
using OpenDcbTap = void(const std::vector<std::string>& netdevs, Recorder& recorder,
                        std::unique_ptr<Tap>& opened);

// Turns successive readings of a netdev's statistics into records.
class CounterHistory {
 public:
  explicit CounterHistory(std::string netdev) : netdev_(std::move(netdev)) {}
  // Of those about loss or flow control, the new and changed ones; with `all`, the unchanged too.
  std::vector<wire::NetdevCounter> update(Time now, const EthtoolPort::Readings& readings, bool all);

 private:
  std::string netdev_;
  Time last_time_ = 0;
  std::map<std::string, uint64_t> last_;
};

}  // namespace mcscope::capture
