// Whether a datagram is as its sender made it.
#pragma once

#include "wire/packet.hpp"

namespace mcscope::analyzer {

// Unchecked unless the datagram was captured whole in one frame, and has a finished checksum.
inline wire::Icrc check_udp_checksum(const wire::Packet& packet) {
  if (packet.udp_checksum == 0 || packet.is_fragment() || packet.payload.size() != packet.payload_length)
    return wire::Icrc::unchecked;
  // Ones' complement arithmetic is modulo this. The sum is the same in either byte order, but for the swap.
  constexpr uint64_t kModulus = 0xffff;
  constexpr uint64_t kUdp = 17;
  const auto sum_of = [](Bytes bytes) {
    uint64_t sum = 0;
    size_t at = 0;
    for (; at + 4 <= bytes.size(); at += 4) sum += load<uint32_t>(&bytes[at]);
    for (; at < bytes.size(); ++at) sum += uint64_t{bytes[at]} << (at % 2 * 8);
    return sum << 8;
  };
  const uint64_t length = packet.payload_length + 8;
  const uint64_t pseudo_header =
      sum_of(packet.source.bytes) + sum_of(packet.destination.bytes) + kUdp + length;
  const uint64_t header =
      uint64_t{packet.source_port} + packet.destination_port + length + packet.udp_checksum;
  if ((pseudo_header + header + sum_of(packet.payload)) % kModulus == 0) return wire::Icrc::good;
  // With offload, the field holds the pseudo-header's sum until the adapter finishes it.
  return packet.udp_checksum % kModulus == pseudo_header % kModulus ? wire::Icrc::unchecked : wire::Icrc::bad;
}

}  // namespace mcscope::analyzer
