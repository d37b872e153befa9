#pragma once

#include "wire/packet.hpp"

namespace mcscope::wire {

// The invariant CRC of an RDMA packet; `covered` is its icrc_span less the last four bytes.
uint32_t compute_icrc(Transport transport, Bytes covered);

// Ways to the same result; a processor that has one has those before it.
enum class Crc : uint8_t { portable, pclmul, vpclmul };
extern const Crc kFastestCrc;

// `span` is a packet's icrc_span, and not empty.
Icrc check_icrc(Transport transport, Bytes span, Crc how = kFastestCrc);
// Unchecked unless the packet is RDMA and was captured whole.
inline Icrc check_icrc(const Packet& packet, Crc how = kFastestCrc) {
  return packet.icrc_span.empty() ? Icrc::unchecked : check_icrc(packet.transport, packet.icrc_span, how);
}

}  // namespace mcscope::wire
