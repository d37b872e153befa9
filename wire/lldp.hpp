// Who sent an LLDP frame. Its DCBX settings are in flow_control.hpp.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace mcscope::wire {

// Its texts are as they stand in the frame. MAC addresses and other binary IDs are in hexadecimal.
struct LldpSender {
  std::string chassis;
  std::string name;        // the system's, else the chassis ID
  std::string port;        // its ID, or its description where the ID is an address
  bool may_switch = true;  // false if it says that it is neither a bridge nor a router
};

// Nothing without a chassis ID and a port ID.
std::optional<LldpSender> decode_lldp_sender(Bytes lldp);

// LLDP and CEE both pack a 7-bit type and a 9-bit length; type 0 ends the list.
template <class Visit>
void for_each_tlv(Bytes bytes, Visit visit) {
  while (bytes.size() >= 2) {
    const auto type = static_cast<uint8_t>(bytes[0] >> 1);
    const size_t length = be16(bytes.data()) & 0x1ff;
    if (type == 0 || bytes.size() - 2 < length) return;
    visit(type, bytes.subspan(2, length));
    bytes = bytes.subspan(2 + length);
  }
}

}  // namespace mcscope::wire
