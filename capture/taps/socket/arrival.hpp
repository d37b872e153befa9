#pragma once

#include <string>

#include "base/time.hpp"
#include "wire/gid.hpp"

namespace mcscope::capture {

// The netdev on which to look for an IP group: where it arrives within `patience`, else where it is joined,
// else where the kernel would join it. It joins nothing and sends nothing. Throws Error if there is none.
std::string netdev_for_group(const Gid& group, Duration patience);

}  // namespace mcscope::capture
