// What can be worked out from one frame alone, and so on any core.
#pragma once

#include "analyzer/digest/stream_key.hpp"
#include "wire/checksum.hpp"
#include "wire/feeds/protocol.hpp"

namespace mcscope::analyzer {

// All of a message that is not the same in the rest of its flow.
struct DecodedMessage {
  wire::feeds::Datagram datagram;
  uint32_t psn = 0;
  uint16_t ip_id = 0;
  wire::UdpChecksum checksum;  // of a UDP feed's datagram only
  wire::PayloadSummary summary;
  std::optional<wire::Icrc> checked;  // its UDP checksum, if that has been looked at
};

struct Flow;

struct DecodedFrame {
  Flow* flow = nullptr;
  const wire::Packet* packet = nullptr;  // only a frame with a flow may lack it
  DecodedMessage message;                // if is_message()
};

// Multicast data, or the unicast of a UD QP, which uses up the same PSNs.
inline bool is_message(const wire::Packet& packet) {
  if (packet.is_fragment()) return false;
  if (packet.kind == wire::Kind::rdma_unicast) return packet.is_datagram() && !packet.source.empty();
  return packet.kind == wire::Kind::rdma_multicast || packet.kind == wire::Kind::udp_multicast;
}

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
// Unchecked for an empty span.
wire::Icrc icrc_of(wire::Transport transport, Bytes icrc_span);

DecodedMessage message_of(const wire::Packet& packet, const std::optional<wire::PayloadSummary>& recorded);

// Whether a datagram is as its sender made it. Unchecked unless it was captured whole in one frame, and has a
// finished checksum.
wire::Icrc check_udp_checksum(const DecodedMessage& message);

}  // namespace mcscope::analyzer
