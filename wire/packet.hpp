// A frame's headers, decoded down to what mcscope reasons about.
#pragma once

#include "wire/frame.hpp"
#include "wire/gid.hpp"

namespace mcscope::wire {

constexpr uint16_t kRoceUdpPort = 4791;
constexpr uint32_t kMulticastQpn = 0xffffff;
constexpr uint32_t kPsnBits = 24;
constexpr size_t kMadSize = 256;
constexpr size_t kGrhSize = 40;
constexpr int kMaxTunnelDepth = 4;

namespace ethertype {
constexpr uint16_t kIpv4 = 0x0800;
constexpr uint16_t kVlan = 0x8100;
constexpr uint16_t kIpv6 = 0x86dd;
constexpr uint16_t kMacControl = 0x8808;
constexpr uint16_t kQinQ = 0x88a8;
constexpr uint16_t kEvent = 0x88b5;
constexpr uint16_t kLldp = 0x88cc;
constexpr uint16_t kRoceV1 = 0x8915;
constexpr uint16_t kOldQinQ = 0x9100;
constexpr uint16_t kArista = 0xd28b;
}  // namespace ethertype

// What the frame is, and so what Packet::payload holds.
enum class Kind : uint8_t {
  other,           // nothing; for whole unicast IP it points at the end of the IP header
  malformed,       // its headers contradict each other or its length
  truncated,       // the snap length cut a header that would have told
  rdma_multicast,  // UD to a group: the message
  rdma_unicast,    // for UD the message, else what follows the BTH
  mad,             // UD to QP 0 or 1: the MAD
  cnp,
  udp_multicast,  // the datagram's data, or this fragment's part of it; of native PGM, from its header
  igmp,           // the message, from its type byte
  mld,            // the ICMPv6 message, from its type byte
  pim,            // the message, from its version and type
  pause,          // MAC control, from its opcode
  lldp,           // the TLVs
  event,          // an mcscope record, see event.hpp
};

enum class Transport : uint8_t { none, infiniband, roce_v1, roce_v2 };

struct Packet {
  Kind kind = Kind::other;
  Transport transport = Transport::none;  // none for plain IP
  Direction direction = Direction::unknown;
  bool ipoib = false;   // seen on an IPoIB device, or unwrapped from a UD packet
  uint8_t tunnels = 0;  // that were unwrapped; past kMaxTunnelDepth the frame is malformed

  // Link. With two tags, `vlan` is the inner ID and `pcp` the outer priority.
  uint8_t tags = 0;
  uint8_t pcp = 0;
  uint16_t vlan = 0;
  uint32_t ifindex = 0;  // Linux cooked v2
  Mac source_mac = 0;
  Mac destination_mac = 0;
  uint16_t slid = 0;
  uint16_t dlid = 0;
  uint8_t sl = 0;
  uint8_t vl = 0;

  // Network: the GRH or IP header. Both addresses are empty for InfiniBand without a GRH.
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  Gid source;
  Gid destination;
  uint32_t ip_id = 0;            // IPv4's, or the IPv6 fragment header's; 0 without one
  uint16_t fragment_offset = 0;  // bytes
  bool more_fragments = false;

  // Transport: UDP, and the BTH and DETH.
  uint8_t opcode = 0;
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  uint16_t udp_checksum = 0;  // as it stands in the header; 0 for none
  uint16_t pkey = 0;
  uint32_t destination_qpn = 0;
  uint32_t source_qpn = 0;
  uint32_t psn = 0;
  uint32_t qkey = 0;

  uint32_t payload_length = 0;   // as sent; for a first fragment, the whole datagram's
  uint32_t fragment_length = 0;  // of a fragment's IP payload, as sent
  Bytes payload;                 // as much of it as was captured
  // From the LRH, GRH or IP header through the ICRC; empty unless all of it was captured.
  Bytes icrc_span;
  // IPoIB: the group's MGID where the link header shows it. `source` and `destination` are then the IP
  // addresses.
  Gid ipoib_mgid;
  Gid ipoib_source_gid;

  bool is_fragment() const { return more_fragments || fragment_offset != 0; }
  bool is_datagram() const { return opcode == 0x64 || opcode == 0x65; }
  uint8_t dscp() const { return traffic_class >> 2; }
  uint8_t ecn() const { return traffic_class & 3; }
};

// Unwraps ERSPAN and VXLAN. The result points into the frame.
Packet decode(const Frame& frame);

// Whether decode() understands frames of this link type.
bool is_supported(LinkType link);

}  // namespace mcscope::wire
