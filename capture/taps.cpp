#include "capture/tap.hpp"

namespace mcscope::capture {

std::vector<TapKind> tap_kinds() {
  std::vector<TapKind> kinds;
  return kinds;
}

}  // namespace mcscope::capture
