#include <filesystem>

#include "capture/os/module.hpp"
#include "capture/taps/host/kernel_files.hpp"
#include "capture/taps/qos/taps.hpp"

namespace mcscope::capture {

std::unique_ptr<Tap> open_dcb_tap(const TapOptions& options, Recorder& recorder) {
  std::vector<std::string> netdevs = lowest_netdevs(options.netdev);
  // Only an adapter has DCB, so a capture of anything else does not need the module.
  std::erase_if(netdevs, [](const std::string& netdev) {
    std::error_code ignored;
    return !std::filesystem::exists("/sys/class/net/" + netdev + "/device", ignored);
  });
  std::unique_ptr<Tap> opened;
  if (!netdevs.empty()) module_function<OpenDcbTap>("dcb", "mcscope_open_dcb")(netdevs, recorder, opened);
  return opened;
}

}  // namespace mcscope::capture
