// What can be worked out from one frame alone, and so on any core.
#pragma once

#include "analyzer/digest/stream_key.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer {

struct DecodedFrame {
  wire::Packet packet;
  wire::PayloadSummary summary;            // of a whole message only
  uint64_t stream_hash = 0;                // likewise
  std::optional<wire::Icrc> udp_checksum;  // if it has been looked at
};

// Of a message.
inline StreamKey stream_of(const wire::Packet& packet) {
  if (packet.kind == wire::Kind::udp_multicast) {
    return {packet.destination, packet.source, uint32_t{packet.source_port} << 16 | packet.destination_port,
            StreamKey::Kind::udp};
  }
  if (packet.kind == wire::Kind::rdma_unicast)
    return {{}, packet.source, packet.source_qpn, StreamKey::Kind::unicast};
  return {packet.destination, packet.source, packet.source_qpn};
}

// `recorded` is what a headers-only capture kept in place of the payload.
wire::PayloadSummary summary_of(const wire::Packet& packet,
                                const std::optional<wire::PayloadSummary>& recorded);

// Whether a datagram is as its sender made it. Unchecked unless it was captured whole in one frame, and has a
// finished checksum.
wire::Icrc check_udp_checksum(const wire::Packet& packet);

void decode_into(DecodedFrame& decoded, const wire::Frame& frame, bool checks_udp);

}  // namespace mcscope::analyzer
