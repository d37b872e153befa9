#pragma once

#include <optional>

#include "wire/events/qos.hpp"

namespace mcscope::capture {

// The kernel's answer to DCB_CMD_IEEE_GET, from its netlink header. Nothing if the driver has no DCB or the
// netdev has gone. Throws Error for another refusal or a damaged answer.
std::optional<wire::DcbState> read_dcb_answer(const std::string& netdev, Bytes answer);

}  // namespace mcscope::capture
