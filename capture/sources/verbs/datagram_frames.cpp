#include "capture/sources/verbs/datagram_frames.hpp"

#include <algorithm>

#include "capture/sources/received_grh.hpp"

namespace mcscope::capture::verbs {
namespace {

using wire::kGrhSize;
constexpr size_t kIpv4Size = 20, kUdpSize = 8, kIcrcSize = 4, kVcrcSize = 2;

uint8_t* prepend_udp(uint8_t* start, const uint8_t* end) {
  start -= kUdpSize;
  put_be64(start, uint64_t{wire::kRoceUdpPort} << 32 | static_cast<uint64_t>(end - start) << 16);
  return start;
}

// The source's is a locally administered address that differs between senders.
uint8_t* prepend_ethernet(uint8_t* start, uint16_t type, const Gid& source, const Gid& group) {
  start -= 14;
  put_be48(start,
           group.is_ipv4() ? 0x01005e000000 | (group.ipv4() & 0x7fffff) : 0x333300000000 | group.ipv4());
  put_be48(start + 6, 0x020000000000 | source.ipv4());
  put_be16(start + 12, type);
  return start;
}

}  // namespace

DatagramFrames::DatagramFrames(const Port& port, uint32_t qkey, uint16_t pkey)
    : ethernet_(port.ethernet()), qkey_(qkey), pkey_(pkey) {
  for (const PortGid& entry : port.gids) own_gids_.push_back(entry.gid);
}

void DatagramFrames::add(const GroupAddress& group) {
  const auto place = std::ranges::lower_bound(groups_, group.mgid, {}, &GroupAddress::mgid);
  if (place != groups_.end() && place->mgid == group.mgid) {
    *place = group;
  } else {
    groups_.insert(place, group);
  }
}

bool DatagramFrames::rebuild(Received& packet, const Origin& origin) const {
  if (packet.held < kGrhSize || (origin.flags & IBV_WC_GRH) == 0) return false;
  const auto grh = load<ReceivedGrh::Raw>(packet.bytes);
  const auto [ipv4, traffic_class, source, group] = ReceivedGrh(grh, ethernet_);
  if (!group.is_multicast()) return false;

  uint8_t* const message = const_cast<uint8_t*>(packet.bytes) + kGrhSize;
  const size_t length = packet.held - kGrhSize;
  const size_t padding = -length & 3;
  store(message + length, std::array<uint8_t, 3 + kIcrcSize + kVcrcSize>{});
  uint8_t* end = message + length + padding + kIcrcSize;

  uint8_t* start = prepend_transport(message, padding, origin);
  const bool udp = ipv4 || (ethernet_ && grh[6] == IPPROTO_UDP);
  if (udp) start = prepend_udp(start, end);
  if (ipv4) {
    start -= kIpv4Size;
    std::memcpy(start, &grh[ReceivedGrh::kIpv4At], kIpv4Size);
  } else {
    start -= kGrhSize;
    store(start, grh);
  }
  if (ethernet_) {
    using namespace wire::ethertype;
    start = prepend_ethernet(start, ipv4 ? kIpv4 : udp ? kIpv6 : kRoceV1, source, group);
  } else {
    start = prepend_local_route(start, end, group, origin);
    end += kVcrcSize;
  }
  packet.bytes = start;
  packet.held = packet.wire_length = static_cast<uint32_t>(end - start);
  const bool looped_back = std::ranges::find(own_gids_, source) != own_gids_.end();
  packet.direction = looped_back ? wire::Direction::out : wire::Direction::in;
  return true;
}

// The BTH and the DETH.
uint8_t* DatagramFrames::prepend_transport(uint8_t* start, size_t padding, const Origin& origin) const {
  constexpr uint32_t kSend = 0x64, kSendWithImmediate = 0x65;
  const bool immediate = (origin.flags & IBV_WC_WITH_IMM) != 0;
  if (immediate) store(start -= 4, origin.immediate);
  start -= 20;
  put_be32(start,
           (immediate ? kSendWithImmediate : kSend) << 24 | static_cast<uint32_t>(padding) << 20 | pkey_);
  put_be64(start + 4, uint64_t{wire::kMulticastQpn} << 32);
  put_be64(start + 12, uint64_t{qkey_} << 32 | (origin.qpn & 0xffffff));
  return start;
}

uint8_t* DatagramFrames::prepend_local_route(uint8_t* start, const uint8_t* end, const Gid& group,
                                             const Origin& origin) const {
  constexpr uint16_t kGrhFollows = 3;
  const auto known = std::ranges::lower_bound(groups_, group, {}, &GroupAddress::mgid);
  start -= 8;
  put_be16(start, static_cast<uint16_t>((origin.sl & 0xf) << 4 | kGrhFollows));
  put_be16(start + 2, known != groups_.end() && known->mgid == group ? known->mlid : 0);
  put_be16(start + 4, static_cast<uint16_t>((end - start) / 4));
  put_be16(start + 6, origin.lid);
  return start;
}

}  // namespace mcscope::capture::verbs
