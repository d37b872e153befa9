#include <filesystem>
#include <set>

#include "capture/qos/taps.hpp"

namespace mcscope::capture {

std::vector<std::string> lowest_netdevs(const std::string& netdev) {
  if (netdev.empty()) return {};
  constexpr std::string_view kLower = "lower_";
  std::set<std::string> lowest;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/sys/class/net/" + netdev, error), end;
       !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kLower)) continue;
    for (std::string& lower : lowest_netdevs(name.substr(kLower.size()))) lowest.insert(std::move(lower));
  }
  if (lowest.empty()) return {netdev};
  return {lowest.begin(), lowest.end()};
}

}  // namespace mcscope::capture
