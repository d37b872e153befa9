#pragma once

#include "wire/checksum.hpp"

namespace mcscope::capture {

// What the first 40 bytes of a UD QP's receive buffer say.
struct ReceivedGrh {
  using Raw = std::array<uint8_t, wire::kGrhSize>;
  static constexpr size_t kIpv4At = 20;

  ReceivedGrh(const Raw& grh, bool ethernet)
      : ipv4(ethernet && holds_ipv4(grh)),
        traffic_class(ipv4 ? grh[kIpv4At + 1] : static_cast<uint8_t>(be16(grh.data()) >> 4)),
        source(ipv4 ? Gid::from_ipv4(be32(&grh[kIpv4At + 12])) : Gid::from_bytes(&grh[8])),
        destination(ipv4 ? Gid::from_ipv4(be32(&grh[kIpv4At + 16])) : Gid::from_bytes(&grh[24])) {}

  // RoCEv2 over IPv4 puts its header in the second half and leaves the first undefined, so only the checksum
  // tells it from an IPv6 header.
  static bool holds_ipv4(const Raw& grh) {
    if (grh[kIpv4At] != 0x45) return false;
    return grh[0] >> 4 != 6 || wire::ones_sum(Bytes(grh).subspan(kIpv4At)) == 0;
  }

  bool ipv4;
  uint8_t traffic_class;
  Gid source;
  Gid destination;
};

}  // namespace mcscope::capture
