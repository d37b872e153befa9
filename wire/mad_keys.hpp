// Management keys are the fabric's passwords, so no file that mcscope writes holds them.
#pragma once

#include "wire/packet.hpp"

namespace mcscope::wire {

// Zeroes the keys in as much of a MAD as is there: M_Key and SM_Key, in headers and in attributes, and the
// keys of the other management classes. Returns whether anything changed.
bool blank_keys(std::span<uint8_t> mad);

// The same for `frame`, which was decoded as `packet`. Its ICRC stays as right, or as wrong, as it was; a UDP
// checksum or VCRC, which would give away bits of the key, becomes zero.
void blank_keys(std::span<uint8_t> frame, const Packet& packet);

}  // namespace mcscope::wire
