#include "wire/packet.hpp"

#include <algorithm>

#include "wire/header_layout.hpp"
#include "wire/tap_stamps.hpp"

namespace mcscope::wire {
namespace {

constexpr uint8_t kProtocolIgmp = 2;
constexpr uint8_t kProtocolUdp = 17;
constexpr uint8_t kProtocolGre = 47;
constexpr uint8_t kProtocolIcmpv6 = 58;
constexpr uint8_t kProtocolPim = 103;
constexpr uint8_t kProtocolPgm = 113;
constexpr uint8_t kPimGraft = 0x26;
constexpr uint8_t kOpcodeCnp = 0x81;
constexpr uint16_t kArphrdInfiniband = 32;
constexpr size_t kIcrcSize = 4;

// The unread part of a frame: `held` bytes were captured of the `sent` that were on the wire.
struct Rest {
  const uint8_t* at;
  size_t held;
  size_t sent;

  Rest after(size_t size) const { return {at + size, held - size, sent - size}; }
  Rest first(size_t size) const { return {at, std::min(held, size), size}; }
  // Why a header of `size` bytes is not there.
  Kind shortfall(size_t size) const { return sent < size ? Kind::malformed : Kind::truncated; }
};

// In one store, so that whoever loads the address next need not wait for two.
void set_ipv4(Gid& address, const uint8_t* at) {
  using Words = uint32_t __attribute__((vector_size(16)));
  store(address.bytes.data(), Words{0, 0, 0xffff0000, load<uint32_t>(at)});
}

// Each step reads one header and returns what the frame turned out to be.
class Decoder {
 public:
  explicit Decoder(Packet& packet) : packet_(packet) {}

  // The common link as one function without calls; the rare steps are kept out of it.
  [[gnu::flatten]] Kind plain_ethernet(Bytes bytes, size_t sent) {
    return ethernet({bytes.data(), bytes.size(), sent});
  }

  Kind link(LinkType type, Rest rest) {
    switch (type) {
      case LinkType::ethernet: return ethernet(rest);
      case LinkType::linux_cooked: return cooked(rest);
      case LinkType::linux_cooked2: return cooked2(rest);
      case LinkType::erf: return erf(rest);
      case LinkType::infiniband: return local_route(rest);
      case LinkType::ipoib: return ipoib_device(rest);
      case LinkType::null: return rest.held < 4 ? rest.shortfall(4) : any_ip(rest.after(4));
      case LinkType::raw_ip:
      case LinkType::ipv4:
      case LinkType::ipv6: return any_ip(rest);
    }
    return Kind::other;
  }

  // Of the frame that starts there, once it is decoded.
  HeaderLayout layout(const uint8_t* start) const {
    const bool message =
        packet_.kind == Kind::rdma_multicast || (packet_.kind == Kind::udp_multicast && udp_ != nullptr);
    if (!message || irregular_ || packet_.tunnels != 0 || tap_headers_ != 0) return {};
    const ptrdiff_t size = packet_.payload.data() - start;
    if (size > ptrdiff_t{HeaderLayout::kLongest}) return {};
    const auto offset = [&](const uint8_t* at) {
      return static_cast<uint8_t>(at == nullptr ? 0 : at - start);
    };
    return {static_cast<uint8_t>(size),
            offset(erf_end_),
            offset(lrh_length_),
            offset(ip_length_),
            offset(ip_id_),
            offset(udp_),
            offset(bth_),
            offset(icrc_start_)};
  }

 private:
  Kind ethernet(Rest rest) {
    if (rest.held < 14) return rest.shortfall(14);
    packet_.destination_mac = be64(rest.at) >> 16;
    packet_.source_mac = be64(rest.at + 6) >> 16;
    return by_ethertype(be16(rest.at + 12), rest.after(14));
  }

  Kind by_ethertype(uint16_t type, Rest rest) {
    while (type == ethertype::kVlan || type == ethertype::kQinQ || type == ethertype::kOldQinQ) {
      if (rest.held < 4) return rest.shortfall(4);
      if (packet_.tags == 0) packet_.pcp = rest.at[0] >> 5;
      if (++packet_.tags > 8) return Kind::malformed;
      packet_.vlan = be16(rest.at) & 0xfff;
      type = be16(rest.at + 2);
      rest = rest.after(4);
    }
    switch (type) {
      case ethertype::kIpv4: return ipv4(rest);
      case ethertype::kIpv6: return ipv6(rest);
      case ethertype::kRoceV1: packet_.transport = Transport::roce_v1; return global_route(rest, rest.at);
      case ethertype::kMacControl: return carries(Kind::pause, rest);
      case ethertype::kArista: return arista(rest);
      case ethertype::kLldp: return carries(Kind::lldp, rest);
      case ethertype::kEvent: return carries(Kind::event, rest);
      default: return Kind::other;
    }
  }

  [[gnu::noinline]] Kind arista(Rest rest) {
    if (rest.held < 4) return rest.shortfall(4);
    const size_t size = arista_header_size(rest.at);
    if (size == 0) return Kind::other;
    if (rest.held < size + 2) return rest.shortfall(size + 2);
    // Each switch on the way may add one.
    if (++tap_headers_ > kMaxTunnelDepth) return Kind::malformed;
    return by_ethertype(be16(rest.at + size), rest.after(size + 2));
  }

  void cooked_origin(uint16_t packet_type, uint16_t hardware, size_t address_size, const uint8_t* address) {
    constexpr uint16_t kOutgoing = 4;
    packet_.direction = packet_type == kOutgoing ? Direction::out : Direction::in;
    packet_.ipoib = hardware == kArphrdInfiniband;
    if (address_size == 6) packet_.source_mac = be48(address);
  }

  Kind cooked(Rest rest) {
    if (rest.held < 16) return rest.shortfall(16);
    cooked_origin(be16(rest.at), be16(rest.at + 2), be16(rest.at + 4), rest.at + 6);
    return by_ethertype(be16(rest.at + 14), rest.after(16));
  }

  Kind cooked2(Rest rest) {
    if (rest.held < 20) return rest.shortfall(20);
    packet_.ifindex = be32(rest.at + 4);
    cooked_origin(rest.at[10], be16(rest.at + 8), rest.at[11], rest.at + 12);
    return by_ethertype(be16(rest.at), rest.after(20));
  }

  Kind erf(Rest rest) {
    if (rest.held < 16) return rest.shortfall(16);
    const uint8_t type = rest.at[8] & 0x7f;
    const size_t sent = be16(rest.at + 14);
    bool extended = (rest.at[8] & 0x80) != 0;
    for (rest = rest.after(16); extended; rest = rest.after(8)) {
      if (rest.held < 8) return rest.shortfall(8);
      extended = (rest.at[0] & 0x80) != 0;
    }
    constexpr uint8_t kErfEthernet = 2;
    constexpr uint8_t kErfInfiniband = 21;
    const size_t pad = type == kErfEthernet ? 2 : 0;
    if ((type != kErfInfiniband && type != kErfEthernet) || rest.held < pad) return Kind::other;
    rest = rest.after(pad).first(sent);
    erf_end_ = rest.at;
    return type == kErfEthernet ? ethernet(rest) : local_route(rest);
  }

  // A received frame starts with its GRH; a sent one has only the destination's hardware address, in the same
  // place.
  Kind ipoib_device(Rest rest) {
    if (rest.held < 44) return rest.shortfall(44);
    packet_.ipoib = true;
    if (rest.at[24] == 0xff) packet_.ipoib_mgid = Gid::from_bytes(rest.at + 24);
    if (rest.at[0] >> 4 == 6) packet_.ipoib_source_gid = Gid::from_bytes(rest.at + 8);
    return by_ethertype(be16(rest.at + 40), rest.after(44));
  }

  Kind any_ip(Rest rest) {
    if (rest.held < 1) return rest.shortfall(1);
    return rest.at[0] >> 4 == 4 ? ipv4(rest) : rest.at[0] >> 4 == 6 ? ipv6(rest) : Kind::other;
  }

  Kind ipv4(Rest rest) {
    if (rest.held < 20) return rest.shortfall(20);
    const size_t header = (rest.at[0] & 0xfU) * 4;
    size_t total = be16(rest.at + 2);
    if (total == 0) {  // left empty for segmentation offload
      total = rest.sent;
      irregular_ = true;
    }
    if (rest.at[0] >> 4 != 4 || header < 20 || total < header || total > rest.sent) return Kind::malformed;
    if (rest.held < header) return Kind::truncated;
    packet_.traffic_class = rest.at[1];
    ip_length_ = rest.at + 2;
    packet_.ip_id = be16(ip_id_ = rest.at + 4);
    packet_.more_fragments = (rest.at[6] & 0x20) != 0;
    packet_.fragment_offset = static_cast<uint16_t>(be16(rest.at + 6) << 3);
    packet_.hop_limit = rest.at[8];
    set_ipv4(packet_.source, rest.at + 12);
    set_ipv4(packet_.destination, rest.at + 16);
    return by_protocol(rest.at[9], rest.first(total).after(header), rest.at);
  }

  // The part that IPv6 and the GRH have in common.
  void wide_addresses(const uint8_t* header) {
    packet_.traffic_class = static_cast<uint8_t>(be16(header) >> 4);
    packet_.hop_limit = header[7];
    packet_.source = Gid::from_bytes(header + 8);
    packet_.destination = Gid::from_bytes(header + 24);
  }

  Kind ipv6(Rest rest) {
    if (rest.held < 40) return rest.shortfall(40);
    const uint8_t* header = rest.at;
    const size_t total = 40U + be16(ip_length_ = header + 4);
    if (header[0] >> 4 != 6 || total > rest.sent) return Kind::malformed;
    wide_addresses(header);
    uint8_t next = header[6];
    rest = rest.first(total).after(40);
    constexpr uint8_t kHopByHop = 0, kRouting = 43, kFragment = 44, kOptions = 60;
    while ((next == kHopByHop || next == kRouting || next == kFragment || next == kOptions) &&
           packet_.fragment_offset == 0) {
      if (rest.held < 8) return rest.shortfall(8);
      const size_t size = next == kFragment ? 8 : 8 * (rest.at[1] + 1U);
      if (rest.held < size) return rest.shortfall(size);
      if (next == kFragment) {
        packet_.fragment_offset = be16(rest.at + 2) & 0xfff8;
        packet_.more_fragments = (rest.at[3] & 1) != 0;
        packet_.ip_id = be32(rest.at + 4);
      }
      next = rest.at[0];
      rest = rest.after(size);
    }
    return by_protocol(next, rest, header);
  }

  Kind by_protocol(uint8_t protocol, Rest rest, const uint8_t* ip_header) {
    if (protocol == kProtocolUdp) return packet_.is_fragment() ? udp_fragment(rest) : udp(rest, ip_header);
    if (packet_.is_fragment()) return Kind::other;
    if (protocol == kProtocolIgmp) return carries(Kind::igmp, rest);
    if (protocol == kProtocolGre) return gre(rest);
    if (protocol == kProtocolPgm && packet_.destination.is_multicast()) return native_pgm(rest);
    // A unicast one is a Register, which wraps a whole datagram, or a Graft.
    if (protocol == kProtocolPim && rest.held > 0 &&
        (packet_.destination.is_multicast() || rest.at[0] == kPimGraft))
      return carries(Kind::pim, rest);
    if (protocol != kProtocolIcmpv6 || rest.held == 0) return unread(rest);
    const uint8_t type = rest.at[0];
    return (type >= 130 && type <= 132) || type == 143 ? carries(Kind::mld, rest) : unread(rest);
  }

  Kind udp(Rest rest, const uint8_t* ip_header) {
    if (rest.held < 8) return rest.shortfall(8);
    packet_.source_port = be16(udp_ = rest.at);
    packet_.destination_port = be16(rest.at + 2);
    packet_.udp_checksum = be16(rest.at + 6);
    const size_t length = be16(rest.at + 4);
    const uint16_t port = packet_.destination_port;
    const bool roce = port == kRoceUdpPort && !packet_.ipoib;
    const bool vxlan = (port == 4789 || port == 8472) && !packet_.ipoib;
    if (!roce && !vxlan && !packet_.destination.is_multicast()) return unread(rest);
    if (length < 8 || length > rest.sent) return Kind::malformed;
    rest = rest.first(length).after(8);
    if (roce) {
      packet_.transport = Transport::roce_v2;
      return base_transport(rest, ip_header);
    }
    irregular_ |= vxlan;
    if (vxlan && rest.held >= 8 && (rest.at[0] & 0x08) != 0) return tunnelled(rest.after(8));
    return packet_.destination.is_multicast() ? carries(Kind::udp_multicast, rest) : Kind::other;
  }

  [[gnu::noinline]] Kind udp_fragment(Rest rest) {
    if (!packet_.destination.is_multicast()) return Kind::other;
    packet_.fragment_length = static_cast<uint32_t>(rest.sent);
    if (packet_.fragment_offset != 0) return carries(Kind::udp_multicast, rest);
    if (rest.held < 8) return rest.shortfall(8);
    const uint16_t length = be16(rest.at + 4);
    if (length < rest.sent) return Kind::malformed;
    packet_.source_port = be16(rest.at);
    packet_.destination_port = be16(rest.at + 2);
    packet_.udp_checksum = be16(rest.at + 6);
    carries(Kind::udp_multicast, rest.after(8));
    packet_.payload_length = length - 8U;
    return Kind::udp_multicast;
  }

  // Its header starts with two ports, and is the same inside UDP.
  Kind native_pgm(Rest rest) {
    if (rest.held < 4) return rest.shortfall(4);
    packet_.source_port = be16(rest.at);
    packet_.destination_port = be16(rest.at + 2);
    return carries(Kind::udp_multicast, rest);
  }

  [[gnu::noinline]] Kind gre(Rest rest) {
    if (rest.held < 4) return rest.shortfall(4);
    const bool sequenced = (rest.at[0] & 0x10) != 0;
    size_t size =
        4 + ((rest.at[0] & 0x80) != 0 ? 4 : 0) + ((rest.at[0] & 0x20) != 0 ? 4 : 0) + (sequenced ? 4 : 0);
    constexpr uint16_t kErspan = 0x88be, kErspan3 = 0x22eb, kBridged = 0x6558;
    const uint16_t protocol = be16(rest.at + 2);
    if (protocol == kErspan) {
      size += sequenced ? 8 : 0;  // type I has neither a sequence number nor a header
    } else if (protocol == kErspan3) {
      if (rest.held < size + 12) return rest.shortfall(size + 12);
      const uint16_t flags = be16(rest.at + size + 10);
      const bool carries_ethernet = (flags >> 10 & 0x1f) == 0;
      if (!carries_ethernet) return Kind::other;
      size += (flags & 1) != 0 ? 20 : 12;
    } else if (protocol != kBridged) {
      return Kind::other;
    }
    return rest.held < size ? rest.shortfall(size) : tunnelled(rest.after(size));
  }

  // The outer headers, and the outer direction, belong to the tunnel.
  [[gnu::noinline]] Kind tunnelled(Rest rest) {
    packet_ = {.tunnels = static_cast<uint8_t>(packet_.tunnels + 1)};
    if (packet_.tunnels > kMaxTunnelDepth) return Kind::malformed;
    rest.sent = std::max<size_t>(rest.sent, 0xffff);  // a mirror session may cut the frames that it wraps
    return ethernet(rest);
  }

  Kind local_route(Rest rest) {
    if (rest.held < 8) return rest.shortfall(8);
    const uint8_t* header = rest.at;
    packet_.transport = Transport::infiniband;
    packet_.vl = header[0] >> 4;
    packet_.sl = header[1] >> 4;
    packet_.dlid = be16(header + 2);
    packet_.slid = be16(header + 6);
    const uint8_t next = header[1] & 3;
    if (next < 2) return Kind::other;  // raw packets have no transport header
    const size_t total = (be16(lrh_length_ = header + 4) & 0x7ffU) * 4;
    if (total < 8 || total > rest.sent + kIcrcSize) return Kind::malformed;
    rest = rest.first(total).after(8);
    return next == 3 ? global_route(rest, header) : base_transport(rest, header);
  }

  Kind global_route(Rest rest, const uint8_t* icrc_start) {
    if (rest.held < kGrhSize) return rest.shortfall(kGrhSize);
    wide_addresses(rest.at);
    ip_length_ = rest.at + 4;
    if (packet_.transport == Transport::roce_v1) {
      const size_t total = kGrhSize + be16(rest.at + 4);
      if (total > rest.sent) return Kind::malformed;
      rest = rest.first(total);
    }
    return base_transport(rest.after(kGrhSize), icrc_start);
  }

  // `rest` ends with the ICRC.
  Kind base_transport(Rest rest, const uint8_t* icrc_start) {
    if (rest.held < 12) return rest.shortfall(12);
    const uint8_t* header = bth_ = rest.at;
    icrc_start_ = icrc_start;
    packet_.opcode = header[0];
    packet_.pkey = be16(header + 2);
    packet_.destination_qpn = be32(header + 4) & 0xffffff;
    packet_.psn = be32(header + 8) & 0xffffff;
    if (rest.held == rest.sent) packet_.icrc_span = {icrc_start, rest.at + rest.held};
    if (packet_.opcode == kOpcodeCnp) return Kind::cnp;

    const size_t headers = packet_.is_datagram() ? (packet_.opcode == 0x65 ? 24 : 20) : 12;
    const size_t trailer = (header[1] >> 4 & 3U) + kIcrcSize;
    if (rest.sent < headers + trailer) return Kind::malformed;
    if (packet_.is_datagram()) {
      if (rest.held < 20) return Kind::truncated;
      packet_.qkey = be32(header + 12);
      packet_.source_qpn = be32(header + 16) & 0xffffff;
    }
    const size_t skipped = std::min(headers, rest.held);
    const Rest payload = rest.after(skipped).first(rest.sent - headers - trailer);
    if (!packet_.is_datagram()) return carries(Kind::rdma_unicast, payload);
    if (packet_.destination_qpn <= 1) return carries(Kind::mad, payload);
    if (!packet_.destination.is_multicast()) return carries(Kind::rdma_unicast, payload);
    irregular_ |= skipped < headers;
    if (packet_.transport == Transport::infiniband && packet_.destination.bytes[3] == 0x1b) {
      irregular_ = true;
      if (const auto inner = unwrap_ipoib(payload)) return *inner;
    }
    return carries(Kind::rdma_multicast, payload);
  }

  // What IPoIB carries is decoded as on the IPoIB device: a datagram is the same message there, and IGMP, MLD
  // and ARP are no feeds.
  [[gnu::noinline]] std::optional<Kind> unwrap_ipoib(Rest payload) {
    constexpr uint16_t kArp = 0x0806, kInfiniBandHardware = 32;
    if (payload.held < 6 || be16(payload.at + 2) != 0) return {};
    const uint16_t type = be16(payload.at);
    if (type == kArp && be16(payload.at + 4) == kInfiniBandHardware) return Kind::other;
    if (type != ethertype::kIpv4 && type != ethertype::kIpv6) return {};
    Packet inner = packet_;
    inner.ipoib = true;
    inner.ipoib_mgid = packet_.destination;
    inner.ipoib_source_gid = packet_.source;
    if (++inner.tunnels > kMaxTunnelDepth) return {};
    const Kind kind = Decoder(inner).by_ethertype(type, payload.after(4));
    if (kind == Kind::other) return kind;
    if (kind != Kind::udp_multicast && kind != Kind::igmp && kind != Kind::mld) return {};
    packet_ = inner;
    return kind;
  }

  Kind unread(Rest rest) {
    packet_.payload = {rest.at, size_t{0}};
    return Kind::other;
  }

  Kind carries(Kind kind, Rest rest) {
    packet_.payload = {rest.at, rest.held};
    packet_.payload_length = static_cast<uint32_t>(rest.sent);
    return kind;
  }

  Packet& packet_;
  int tap_headers_ = 0;
  // For the layout.
  bool irregular_ = false;  // more than the headers' fields has decided what it is
  const uint8_t* erf_end_ = nullptr;
  const uint8_t* lrh_length_ = nullptr;
  const uint8_t* ip_length_ = nullptr;
  const uint8_t* ip_id_ = nullptr;
  const uint8_t* udp_ = nullptr;
  const uint8_t* bth_ = nullptr;
  const uint8_t* icrc_start_ = nullptr;
};

[[gnu::always_inline]] inline Packet decode_frame(const Frame& frame, HeaderLayout* layout) {
  // Copying a blank is faster than the string instruction that compilers choose for clearing one.
  static const Packet kBlank;
  const Packet* blank = &kBlank;
  asm("" : "+r"(blank));
  Packet packet = *blank;
  packet.direction = frame.direction;
  const size_t sent = std::max<size_t>(frame.bytes.size(), frame.wire_length);
  Decoder decoder(packet);
  packet.kind = frame.link == LinkType::ethernet
                    ? decoder.plain_ethernet(frame.bytes, sent)
                    : decoder.link(frame.link, {frame.bytes.data(), frame.bytes.size(), sent});
  if (layout != nullptr) *layout = decoder.layout(frame.bytes.data());
  return packet;
}

}  // namespace

Packet decode(const Frame& frame) { return decode_frame(frame, nullptr); }
Packet decode(const Frame& frame, HeaderLayout& layout) { return decode_frame(frame, &layout); }

bool is_supported(LinkType link) {
  switch (link) {
    case LinkType::null:
    case LinkType::ethernet:
    case LinkType::raw_ip:
    case LinkType::linux_cooked:
    case LinkType::erf:
    case LinkType::ipv4:
    case LinkType::ipv6:
    case LinkType::ipoib:
    case LinkType::infiniband:
    case LinkType::linux_cooked2: return true;
  }
  return false;
}

}  // namespace mcscope::wire
