#include "capture/agent/selector.hpp"

#include <algorithm>
#include <array>

#include "wire/erf.hpp"
#include "wire/fingerprint.hpp"
#include "wire/icrc.hpp"
#include "wire/mad_keys.hpp"

namespace mcscope::capture {
namespace {

using wire::kErfHeaderSize;
using wire::Kind;
using wire::LinkType;

constexpr uint16_t network_order(uint16_t value) { return __builtin_bswap16(value); }

bool is_data(Kind kind) { return kind == Kind::rdma_multicast || kind == Kind::udp_multicast; }

// Where a frame that was not understood is cut: after the shortest headers that end in UDP ports.
uint32_t least_headers(LinkType link, const wire::Packet& packet) {
  constexpr uint32_t kIpv4AndUdp = 28;
  return link == LinkType::ethernet ? 14 + 4 * packet.tags + kIpv4AndUdp : kIpv4AndUdp;
}

}  // namespace

bool UnicastSampler::Allowance::left(Time time, Duration period, uint32_t most) {
  if (std::abs(time - since) >= period) *this = {time, 0};
  return used < most;
}

bool UnicastSampler::wants(const wire::Packet& packet, Time time) {
  if (!overall_.left(time, kSecond, kPerSecond)) return false;
  // A change of marking counts as a new QP, so that it shows at once.
  const std::array<uint64_t, 4> identity = {
      packet.source.guid(), packet.destination.guid(),
      uint64_t{packet.destination_qpn} << 32 | uint64_t{packet.slid} << 16 | packet.dlid,
      uint64_t{packet.vlan} << 32 | uint64_t{packet.pcp} << 16 | uint64_t{packet.dscp()} << 8 | packet.sl};
  const uint64_t qp = XXH3_64bits(identity.data(), sizeof identity);
  Slot& slot = slots_[qp % slots_.size()];
  if (slot.qp != qp) slot = {.qp = qp};
  if (!slot.allowance.left(time, kQpPeriod, kPerQp)) return false;
  ++slot.allowance.used;
  ++overall_.used;
  return true;
}

LinkType stored_link(LinkType link) { return link == LinkType::infiniband ? LinkType::erf : link; }

Selector::Selector(Selection selection, LinkType link)
    : selection_(std::move(selection)),
      link_(link),
      has_shortcut_(link == LinkType::ethernet && !selection_.headers_only && selection_.snap_length >= 64),
      any_group_(selection_.groups.empty()) {}

inline bool Selector::admits(uint64_t high, uint64_t low) {
  if (any_group_ || last_admitted_ == std::pair(high, low)) return true;
  if (!selection_.groups.names(Gid::from_halves(high, low))) return false;
  last_admitted_ = {high, low};
  return true;
}

// The bulk of the traffic, told without decoding it: RoCEv2 or plain UDP to a group, with at most one tag.
[[gnu::always_inline]] inline bool Selector::plainly_wanted(const Received& received) {
  constexpr uint32_t kLongestHeaders = 14 + 4 + 40 + 8 + 8;
  constexpr uint8_t kUdp = 17;
  if (received.held < kLongestHeaders) return false;
  const uint8_t* ip = received.bytes + 14;
  if (load<uint16_t>(ip - 2) == network_order(wire::ethertype::kVlan)) ip += 4;
  const auto type = load<uint16_t>(ip - 2);
  const uint8_t* udp = nullptr;
  if (type == network_order(wire::ethertype::kIpv4)) {
    if (ip[0] != 0x45 || ip[9] != kUdp || ip[16] >> 4 != 0xe) return false;
    if (!admits(0, 0xffff'0000'0000 | be32(ip + 16))) return false;
    udp = ip + 20;
  } else if (type == network_order(wire::ethertype::kIpv6)) {
    if (ip[6] != kUdp || ip[24] != 0xff || !admits(be64(ip + 24), be64(ip + 32))) return false;
    udp = ip + 40;
  } else {
    return false;
  }
  // What could be a MAD, or a tunnel around one, has keys to be blanked.
  const auto port = load<uint16_t>(udp + 2);
  if (port == network_order(wire::kRoceUdpPort)) return udp[13] == 0xff;
  return port != network_order(4789) && port != network_order(8472);
}

size_t Selector::copy(std::span<const Received> burst, Chunk& chunk, uint64_t most) {
  // Locals, because every byte that is stored could alias a member.
  uint8_t* end = chunk.end;
  const uint8_t* const limit = chunk.limit;
  const uint32_t snap_length = selection_.snap_length;
  const bool has_shortcut = has_shortcut_;
  const Received* next = burst.data();
  const Received* const last = next + std::min<uint64_t>(burst.size(), most);
  size_t skipped = 0;
  for (; next != last && end < limit; ++next) {
    const Received received = *next;
    if (has_shortcut && plainly_wanted(received)) [[likely]] {
      const uint32_t held = std::min(received.held, snap_length);
      copy_frame(begin_block(end, received.time, held, received.wire_length), received.bytes, held);
      end = end_block(end, held, received.direction);
    } else {
      uint8_t* const block = std::exchange(end, copy_decoded(*next, end));
      if (block == end) ++skipped;
    }
  }
  const auto taken = static_cast<size_t>(next - burst.data());
  chunk.end = end;
  chunk.packets += taken - skipped;
  if (taken != skipped) chunk.latest = next[-1].time;
  return taken;
}

std::optional<uint32_t> Selector::size_to_keep(const wire::Packet& packet, const Received& received) {
  const uint32_t whole = std::min(received.held, kMaxSnapLength - kErfHeaderSize);
  const auto headers = [&] { return static_cast<uint32_t>(packet.payload.data() - received.bytes); };
  const auto data = [&](uint32_t without_payload) {
    return std::min({whole, selection_.snap_length, selection_.headers_only ? without_payload : whole});
  };
  const auto named = [&] {
    return selection_.groups.admits(packet.destination, packet.dlid) ||
           selection_.groups.names(packet.ipoib_mgid);
  };
  switch (packet.kind) {
    case Kind::mad:
    case Kind::cnp:
    case Kind::igmp:
    case Kind::mld:
    case Kind::pim:
    case Kind::pause:
    case Kind::lldp: return whole;
    case Kind::rdma_multicast:
    case Kind::udp_multicast: {
      if (!named()) return std::nullopt;
      if (!selection_.headers_only || packet.fragment_offset != 0) return data(headers());
      const uint32_t feed_header = std::max(feed_headers_.header_of(packet), selection_.feed_header);
      return data(headers() + std::min(feed_header, packet.payload_length));
    }
    case Kind::rdma_unicast:
      if (selection_.all) return data(headers());
      return sampler_.wants(packet, received.time) ? std::optional(std::min(whole, headers())) : std::nullopt;
    case Kind::event:
      // A record that arrives from the network would pass for one of this recording's own.
      if (wire::Event::is_ours(packet.payload)) return std::nullopt;
      break;
    case Kind::malformed:
    case Kind::truncated:
      if (packet.destination.is_multicast() && named()) return data(least_headers(link_, packet));
      break;
    case Kind::other: break;
  }
  return selection_.all ? std::optional(data(least_headers(link_, packet))) : std::nullopt;
}

// Returns the end of the block, which is its start if the packet is not wanted.
uint8_t* Selector::copy_decoded(const Received& received, uint8_t* block) {
  const wire::Packet packet = wire::decode(
      {.bytes = {received.bytes, received.held}, .wire_length = received.wire_length, .link = link_});
  const std::optional<uint32_t> kept = size_to_keep(packet, received);
  if (!kept) return block;

  const uint32_t wrapping = link_ == LinkType::infiniband ? kErfHeaderSize : 0;
  const uint32_t held = std::max(*kept, link_ == LinkType::erf ? std::min(received.held, kErfHeaderSize) : 0);
  uint8_t* frame = begin_block(block, received.time, wrapping + held, wrapping + received.wire_length);
  if (wrapping != 0) wire::put_erf_header(frame, received.time, held, received.wire_length);
  frame += wrapping;
  std::memcpy(frame, received.bytes, held);
  if (packet.kind == Kind::mad) {
    const std::span copy(frame, held);
    wire::blank_keys(copy, wire::decode({.bytes = copy, .wire_length = received.wire_length, .link = link_}));
  }
  if (!selection_.headers_only || !is_data(packet.kind))
    return end_block(block, wrapping + held, received.direction);
  const wire::PayloadSummary summary{wire::fingerprint_of(packet.payload), wire::check_icrc(packet)};
  return end_block(block, wrapping + held, received.direction, &summary);
}

}  // namespace mcscope::capture
