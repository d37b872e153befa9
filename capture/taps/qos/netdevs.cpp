#include <set>

#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/qos/taps.hpp"

namespace mcscope::capture {

std::vector<std::string> lowest_netdevs(const std::string& netdev) {
  if (netdev.empty()) return {};
  std::set<std::string> lowest;
  for (const std::string& below : netdevs_below(netdev)) {
    for (std::string& lower : lowest_netdevs(below)) lowest.insert(std::move(lower));
  }
  if (lowest.empty()) return {netdev};
  return {lowest.begin(), lowest.end()};
}

}  // namespace mcscope::capture
