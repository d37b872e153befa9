#pragma once

#include "wire/packet.hpp"

namespace mcscope::wire {

// The invariant CRC of an RDMA packet; `covered` is its icrc_span less the last four bytes.
uint32_t compute_icrc(Transport transport, Bytes covered);

// Unchecked unless the packet is RDMA and was captured whole.
Icrc check_icrc(const Packet& packet);

}  // namespace mcscope::wire
