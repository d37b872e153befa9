#include "capture/taps/host/taps.hpp"
#include "capture/taps/qos/taps.hpp"
#include "capture/taps/tap.hpp"

namespace mcscope::capture {

std::vector<TapKind> tap_kinds() {
  std::vector<TapKind> kinds = host_tap_kinds();
  kinds.push_back({"dcb", open_dcb_tap});
  kinds.push_back({"ethtool", open_ethtool_tap});
  return kinds;
}

}  // namespace mcscope::capture
