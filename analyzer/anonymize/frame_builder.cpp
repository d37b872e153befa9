#include "analyzer/anonymize/frame_builder.hpp"

#include "analyzer/anonymize/records.hpp"
#include "analyzer/anonymize/signalling.hpp"
#include "analyzer/digest/decoded_frame.hpp"
#include "wire/chatter.hpp"
#include "wire/erf.hpp"
#include "wire/icrc.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

using wire::Kind;
using wire::LinkType;
using wire::Packet;
using wire::Transport;
namespace ethertype = wire::ethertype;

// Both are set aside for experiments, and stand for whatever mcscope does not read.
constexpr uint16_t kOtherEthertype = 0x88b6;
constexpr uint8_t kOtherProtocol = 253;
constexpr uint8_t kUdpProtocol = 17;
constexpr size_t kLeftOut = 64;  // the length given to content that is cut off

bool is_message(const Packet& packet) {
  return packet.kind == Kind::rdma_multicast || (packet.kind == Kind::rdma_unicast && packet.is_datagram()) ||
         (packet.kind == Kind::udp_multicast && packet.fragment_offset == 0);
}

}  // namespace

Blank FrameBuilder::start(size_t held_size, size_t sent) {
  constexpr size_t kRoomForHeaders = 320;
  bytes_.assign(kRoomForHeaders + held_size, 0);
  front_ = kRoomForHeaders;
  sent_ = sent;
  return held();
}

uint8_t* FrameBuilder::prepend(size_t size) {
  sent_ += size;
  return &bytes_[front_ -= size];
}

wire::Frame FrameBuilder::like(const wire::Frame& original, FrameRef at) {
  Packet packet = wire::decode(original);
  wire::Frame frame{.link = original.link, .direction = original.direction, .time = original.time};
  if (is_message(packet)) {
    frame.summary = summary_of(packet, original.summary);
    frame.summary->fingerprint = rekeyed(frame.summary->fingerprint, aliases_.secret());
  }
  if (packet.kind == Kind::truncated || !wire::is_supported(original.link)) {
    start(0, kLeftOut);
    if (original.link == LinkType::erf) add_erf(original, false);
  } else {
    if (packet.kind == Kind::malformed) {
      const bool native = packet.transport == Transport::infiniband;
      packet = {.transport = native ? Transport::infiniband : Transport::none};
    }
    uint16_t type = add_content(packet, at);
    if (packet.tunnels != 0 && packet.transport != Transport::infiniband) {
      // One tunnel between two loopback addresses stands for all that were around it.
      constexpr uint16_t kBridged = 0x6558;
      constexpr uint8_t kGre = 47;
      add_ethernet(packet, type);
      put_be16(prepend(4) + 2, kBridged);
      packet = {
          .hop_limit = 64, .source = Gid::from_ipv4(0x7f00'0001), .destination = Gid::from_ipv4(0x7f00'0002)};
      type = add_ip(packet, kGre);
    }
    add_link(packet, original, type);
  }
  frame.bytes = held();
  frame.wire_length = static_cast<uint32_t>(sent_);
  return frame;
}

uint16_t FrameBuilder::add_content(const Packet& packet, FrameRef at) {
  const size_t size = packet.payload.size();
  uint16_t type = kOtherEthertype;
  switch (packet.kind) {
    case Kind::event: return add_record(packet);
    case Kind::rdma_multicast:
      filler_.fill(packet, at, start(size, packet.payload_length));
      return add_transport(packet);
    case Kind::mad: mads_.copy(packet, start(size, packet.payload_length)); return add_transport(packet);
    case Kind::rdma_unicast: start(0, packet.payload_length); return add_transport(packet);
    case Kind::cnp: start(16, 16); return add_transport(packet);
    case Kind::udp_multicast: {
      const size_t header = packet.fragment_offset == 0 ? 8 : 0;
      const size_t sent = packet.is_fragment() ? packet.fragment_length - header : packet.payload_length;
      const bool chatter = wire::is_chatter(packet.destination) && !filler_.is_analysed(packet);
      const Blank payload = start(chatter ? 0 : size, sent);
      const uint16_t checksum = chatter ? 0 : filler_.fill(packet, at, payload);
      if (header != 0) add_udp(packet, packet.payload_length, checksum);
      type = add_ip(packet, kUdpProtocol);
      break;
    }
    case Kind::igmp:
    case Kind::mld:
    case Kind::pim:
    case Kind::pause:
    case Kind::lldp: {
      const Signal signal = signal_like(packet, aliases_);
      const size_t sent =
          signal.cut ? std::max<size_t>(packet.payload_length, signal.held.size()) : signal.held.size();
      std::ranges::copy(signal.held, start(signal.held.size(), sent).begin());
      if (packet.kind == Kind::pause) return ethertype::kMacControl;
      if (packet.kind == Kind::lldp) return ethertype::kLldp;
      type = add_ip(packet, packet.kind == Kind::igmp ? 2 : packet.kind == Kind::mld ? 58 : 103);
      break;
    }
    case Kind::other:
    case Kind::malformed:
    case Kind::truncated:
      if (packet.transport == Transport::infiniband && packet.is_datagram()) {
        // It is IPoIB's, and the start of an ARP message shows as much.
        constexpr std::array<uint8_t, 6> kArp{8, 6, 0, 0, 0, 32};
        std::ranges::copy(kArp, start(kArp.size(), kLeftOut).begin());
        return add_transport(packet);
      }
      start(0, kLeftOut);
      if (packet.transport == Transport::infiniband) {
        add_local_route(packet, 0);
      } else if (packet.payload.data() != nullptr || packet.is_fragment()) {
        return add_ip(packet, kOtherProtocol);
      }
      return type;
  }
  if (packet.transport != Transport::infiniband) return type;
  put_be16(prepend(4), type);
  Packet outer = packet;
  outer.source = packet.ipoib_source_gid;
  outer.destination = packet.ipoib_mgid;
  return add_transport(outer);
}

uint16_t FrameBuilder::add_record(const Packet& packet) {
  constexpr size_t kEthernetHeader = 14, kMagic = 4;
  const auto event = wire::Event::parse(packet.payload);
  const Buffer record = event ? record_like(*event, aliases_) : Buffer();
  if (!record.empty()) {
    const size_t size = record.size() - kEthernetHeader;
    std::copy(record.begin() + kEthernetHeader, record.end(), start(size, size).begin());
  } else if (!event && wire::Event::is_ours(packet.payload)) {
    // The analysis has to know that a record was lost.
    std::copy_n(packet.payload.begin(), kMagic, start(kMagic, kLeftOut).begin());
  } else {
    start(0, kLeftOut);
  }
  return ethertype::kEvent;
}

void FrameBuilder::add_udp(const Packet& packet, size_t length, uint16_t checksum) {
  uint8_t* header = prepend(8);
  put_be16(header, packet.source_port);
  put_be16(header + 2, packet.destination_port);
  put_be16(header + 4, static_cast<uint16_t>(length + 8));
  put_be16(header + 6, checksum);
}

// IPv6's, or the GRH. The flow label is a hash of the addresses, so it goes.
void FrameBuilder::add_wide_header(const Packet& packet, const Gid& source, const Gid& destination,
                                   uint8_t next) {
  const auto length = static_cast<uint16_t>(sent_);
  uint8_t* header = prepend(wire::kGrhSize);
  put_be16(header, static_cast<uint16_t>(6 << 12 | packet.traffic_class << 4));
  put_be16(header + 4, length);
  header[6] = next;
  header[7] = packet.hop_limit;
  store(header + 8, aliases_.address(source));
  store(header + 24, aliases_.address(destination));
}

uint16_t FrameBuilder::add_ip(const Packet& packet, uint8_t protocol) {
  if (!packet.source.is_ipv4() || !packet.destination.is_ipv4()) {
    constexpr uint8_t kFragmentHeader = 44;
    if (packet.is_fragment() || packet.ip_id != 0) {
      uint8_t* header = prepend(8);
      header[0] = std::exchange(protocol, kFragmentHeader);
      put_be16(header + 2, packet.fragment_offset | (packet.more_fragments ? 1 : 0));
      put_be32(header + 4, packet.ip_id);
    }
    add_wide_header(packet, packet.source, packet.destination, protocol);
    return ethertype::kIpv6;
  }
  constexpr size_t kSize = 20;
  uint8_t* header = prepend(kSize);
  header[0] = 0x45;
  header[1] = packet.traffic_class;
  put_be16(header + 2, static_cast<uint16_t>(sent_ <= UINT16_MAX ? sent_ : 0));
  put_be16(header + 4, static_cast<uint16_t>(packet.ip_id));
  put_be16(header + 6,
           static_cast<uint16_t>(packet.fragment_offset >> 3 | (packet.more_fragments ? 0x2000 : 0)));
  header[8] = packet.hop_limit;
  header[9] = protocol;
  put_be32(header + 12, aliases_.address(packet.source).ipv4());
  put_be32(header + 16, aliases_.address(packet.destination).ipv4());
  put_be16(header + 10, static_cast<uint16_t>(checksum_for(internet_sum({header, kSize})) % kSumModulus));
  return ethertype::kIpv4;
}

void FrameBuilder::add_local_route(const Packet& packet, uint8_t next) {
  uint8_t* header = prepend(8);
  header[0] = static_cast<uint8_t>(packet.vl << 4);
  header[1] = static_cast<uint8_t>(packet.sl << 4 | next);
  put_be16(header + 2, packet.dlid);
  put_be16(header + 4, static_cast<uint16_t>(sent_ / 4));
  put_be16(header + 6, packet.slid);
}

// From the LRH, GRH or IP header through the ICRC, which is right, wrong or zero as the original's was.
uint16_t FrameBuilder::add_transport(const Packet& packet) {
  constexpr size_t kIcrc = 4, kVcrc = 2;
  constexpr uint8_t kNextIsBth = 0x1b, kWithImmediate = 0x65;
  const bool whole = held().size() == sent_ && !packet.icrc_span.empty();
  const size_t padding = -sent_ % 4;
  sent_ += padding + kIcrc;
  if (whole) bytes_.resize(bytes_.size() + padding + kIcrc);
  if (packet.is_datagram()) {
    uint8_t* header = prepend(packet.opcode == kWithImmediate ? 12 : 8);
    put_be32(header, aliases_.qkey(packet.qkey));
    put_be32(header + 4, packet.source_qpn);
  }
  uint8_t* header = prepend(12);
  header[0] = packet.opcode;
  header[1] = static_cast<uint8_t>(padding << 4);
  put_be16(header + 2, aliases_.pkey(packet.pkey));
  put_be32(header + 4, packet.destination_qpn);
  put_be32(header + 8, packet.psn);

  uint16_t type = ethertype::kRoceV1;
  const bool global = !packet.source.empty() || !packet.destination.empty();
  if (packet.transport == Transport::roce_v2) {
    add_udp(packet, sent_, 0);
    type = add_ip(packet, kUdpProtocol);
  } else if (global || packet.transport == Transport::roce_v1) {
    add_wide_header(packet, packet.source, packet.destination, kNextIsBth);
  }
  if (packet.transport == Transport::infiniband) add_local_route(packet, global ? 3 : 2);
  if (whole && load<uint32_t>(&packet.icrc_span.back() - 3) != 0) {
    const uint32_t right = wire::compute_icrc(packet.transport, held().first(held().size() - kIcrc));
    store(&bytes_[bytes_.size() - kIcrc], wire::check_icrc(packet) == wire::Icrc::good ? right : ~right);
  }
  if (packet.transport == Transport::infiniband) {
    sent_ += kVcrc;
    if (whole) bytes_.resize(bytes_.size() + kVcrc);
  }
  return type;
}

uint16_t FrameBuilder::add_tags(const Packet& packet, uint16_t type) {
  for (int tag = 0; tag < packet.tags; ++tag) {
    uint8_t* header = prepend(4);
    put_be16(header, static_cast<uint16_t>(packet.pcp << 13 | packet.vlan));
    put_be16(header + 2, std::exchange(type, ethertype::kVlan));
  }
  return type;
}

void FrameBuilder::add_ethernet(const Packet& packet, uint16_t type) {
  type = add_tags(packet, type);
  const bool of_group =
      packet.destination.is_multicast() && packet.destination_mac == mac_of_group(packet.destination);
  uint8_t* header = prepend(14);
  put_be48(header, of_group ? mac_of_group(aliases_.address(packet.destination))
                            : aliases_.mac(packet.destination_mac));
  put_be48(header + 6, aliases_.mac(packet.source_mac));
  put_be16(header + 12, type);
}

// The count of drops before a record is evidence.
void FrameBuilder::add_erf(const wire::Frame& original, bool ethernet) {
  constexpr uint8_t kErfEthernet = 2;
  constexpr size_t kType = 8, kDrops = 12;
  const size_t sent = sent_;
  if (ethernet) prepend(2);
  const size_t size = held().size();
  uint8_t* header = prepend(wire::kErfHeaderSize);
  wire::put_erf_header(header, original.time, size, sent);
  if (ethernet) header[kType] = kErfEthernet;
  if (original.bytes.size() >= wire::kErfHeaderSize) put_be16(header + kDrops, be16(&original.bytes[kDrops]));
}

void FrameBuilder::add_link(const Packet& packet, const wire::Frame& original, uint16_t type) {
  const uint8_t packet_type = packet.direction == wire::Direction::out ? 4 : 0;
  const uint16_t hardware = packet.ipoib ? 32 : 1;
  const auto put_sender = [&](uint8_t* size, uint8_t* address) {
    if (packet.source_mac == 0) return;
    *size = 6;
    put_be48(address, aliases_.mac(packet.source_mac));
  };
  const bool is_ip = type == ethertype::kIpv4 || type == ethertype::kIpv6;
  uint8_t* header = nullptr;
  switch (original.link) {
    case LinkType::ethernet: return add_ethernet(packet, type);
    case LinkType::infiniband: return;
    case LinkType::erf:
      if (packet.transport != Transport::infiniband) add_ethernet(packet, type);
      return add_erf(original, packet.transport != Transport::infiniband);
    case LinkType::linux_cooked:
      type = add_tags(packet, type);
      header = prepend(16);
      header[1] = packet_type;
      put_be16(header + 2, hardware);
      put_sender(header + 5, header + 6);
      return put_be16(header + 14, type);
    case LinkType::linux_cooked2:
      type = add_tags(packet, type);
      header = prepend(20);
      put_be32(header + 4, packet.ifindex);
      put_be16(header + 8, hardware);
      header[10] = packet_type;
      put_sender(header + 11, header + 12);
      return put_be16(header, type);
    case LinkType::ipoib:
      type = add_tags(packet, type);
      header = prepend(44);
      if (!packet.ipoib_source_gid.empty()) header[0] = 0x60;
      store(header + 8, aliases_.address(packet.ipoib_source_gid));
      store(header + 24, aliases_.address(packet.ipoib_mgid));
      return put_be16(header + 40, type);
    case LinkType::null:
    case LinkType::raw_ip:
    case LinkType::ipv4:
    case LinkType::ipv6:
      if (!is_ip) prepend(1);  // of no version
      if (original.link == LinkType::null) *prepend(4) = type == ethertype::kIpv6 ? 24 : 2;
      return;
  }
}

}  // namespace mcscope::analyzer::anonymize
