// Where each field lies.
#include <algorithm>

#include "wire/mad/sa.hpp"
#include "wire/mad/smp.hpp"

namespace mcscope::wire::mad {
namespace {

uint8_t low_six(uint8_t byte) { return byte & 0x3f; }
uint8_t high_nibble(uint8_t byte) { return byte >> 4; }
uint8_t low_nibble(uint8_t byte) { return byte & 0x0f; }

uint32_t lanes(uint8_t width) {
  switch (width) {
    case 1: return 1;
    case 2: return 4;
    case 4: return 8;
    case 8: return 12;
    case 16: return 2;
    default: return 0;
  }
}

uint32_t lane_mbps(uint8_t speed, uint8_t extended_speed) {
  switch (extended_speed) {
    case 0: return speed == 1 || speed == 2 || speed == 4 ? speed * 2'500U : 0;
    case 1: return 14'000;
    case 2: return 25'000;
    case 4: return 50'000;
    case 8: return 100'000;
    default: return 0;
  }
}

// XDR has fields of its own, LinkSpeedExt2 in byte 56, which override the older ones.
constexpr uint32_t kXdrLaneMbps = 200'000;
constexpr uint8_t kXdrActive = 0x20, kActiveSpeeds2 = 0x60, kXdrSupportedAndEnabled = 0x09;

uint32_t active_lane_mbps(const uint8_t* port_info) {
  if (const int speed = port_info[56] & kActiveSpeeds2) return speed == kXdrActive ? kXdrLaneMbps : 0;
  return lane_mbps(high_nibble(port_info[35]), high_nibble(port_info[62]));
}

// The widest and fastest that the port both supports and has enabled.
LinkMode link_mode(const uint8_t* port_info) {
  LinkMode mode{.lanes = lanes(port_info[31]), .lane_mbps = active_lane_mbps(port_info)};
  const int widths = port_info[29] & port_info[30];
  const int speeds = high_nibble(port_info[32]) & low_nibble(port_info[35]);
  const int extended_speeds = low_nibble(port_info[62]) & port_info[63];
  for (int bit = 1; bit <= 16; bit *= 2) {
    mode.most_lanes = std::max(mode.most_lanes, lanes(static_cast<uint8_t>(widths & bit)));
    mode.most_lane_mbps =
        std::max(mode.most_lane_mbps,
                 lane_mbps(static_cast<uint8_t>(speeds & bit), static_cast<uint8_t>(extended_speeds & bit)));
  }
  if ((port_info[56] & kXdrSupportedAndEnabled) == kXdrSupportedAndEnabled)
    mode.most_lane_mbps = kXdrLaneMbps;
  return mode;
}

}  // namespace

std::optional<Header> Header::parse(Bytes mad) {
  if (mad.size() < kHeaderSize || mad[0] != 1) return std::nullopt;
  const uint8_t* at = mad.data();
  const uint16_t status_bits = at[1] == kDirectedClass ? 0x7fff : 0xffff;
  return Header{.management_class = at[1],
                .method = at[3],
                .status = static_cast<uint16_t>(be16(at + 4) & status_bits),
                .transaction = be64(at + 8),
                .attribute = be16(at + 16),
                .modifier = be32(at + 20)};
}

std::optional<SaMessage> SaMessage::parse(Bytes mad) {
  if (mad.size() < kSaHeaderSize) return std::nullopt;
  const uint8_t* at = mad.data();
  return SaMessage{.segmented = (at[26] & 1) != 0,
                   .first = (at[26] & 2) != 0,
                   .last = (at[26] & 4) != 0,
                   .rmpp_type = at[25],
                   .segment = be32(at + 28),
                   .payload_length = be32(at + 32),
                   .record_stride = size_t{be16(at + 44)} * 8,
                   .component_mask = be64(at + 48),
                   .data = mad.subspan(kSaHeaderSize)};
}

std::optional<McMember> McMember::parse(Bytes data) {
  if (data.size() < kSize) return std::nullopt;
  const uint8_t* at = data.data();
  return McMember{.mgid = Gid::from_bytes(at),
                  .port_gid = Gid::from_bytes(at + 16),
                  .qkey = be32(at + 32),
                  .flow_label = be24(at + 44) & 0xfffff,
                  .mlid = be16(at + 36),
                  .pkey = be16(at + 40),
                  .mtu_selector = static_cast<Selector>(at[38] >> 6),
                  .mtu = low_six(at[38]),
                  .rate_selector = static_cast<Selector>(at[42] >> 6),
                  .rate = low_six(at[42]),
                  .traffic_class = at[39],
                  .sl = high_nibble(at[44]),
                  .hop_limit = at[47],
                  .scope = high_nibble(at[48]),
                  .join_state = low_nibble(at[48])};
}

std::optional<PathRecord> PathRecord::parse(Bytes data) {
  if (data.size() < kSize) return std::nullopt;
  const uint8_t* at = data.data();
  return PathRecord{.service_id = be64(at),
                    .destination = Gid::from_bytes(at + 8),
                    .source = Gid::from_bytes(at + 24),
                    .dlid = be16(at + 40),
                    .slid = be16(at + 42),
                    .pkey = be16(at + 50),
                    .qos_class = static_cast<uint16_t>(be16(at + 52) >> 4),
                    .traffic_class = at[48],
                    .sl = low_nibble(at[53]),
                    .mtu = low_six(at[54]),
                    .rate = low_six(at[55])};
}

std::optional<Notice> Notice::parse(Bytes data) {
  if (data.size() < 32 || (data[0] & 0x80) == 0) return std::nullopt;
  const uint16_t trap = be16(data.data() + 4);
  if (trap < kPortInService || trap > kGroupDeleted) return std::nullopt;
  return Notice{.trap = trap, .gid = Gid::from_bytes(data.data() + 16)};
}

std::optional<Smp> Smp::parse(const Header& header, Bytes mad) {
  constexpr size_t kPathOffset = 128;
  constexpr size_t kMaxHops = 63;
  if (!header.is_smp() || mad.size() < kPathOffset) return std::nullopt;
  Smp smp{.data = mad.subspan<kSmpDataOffset, SmpData::extent>()};
  if (header.management_class == kDirectedClass) {
    const size_t hops = mad[7];
    if (hops > kMaxHops || mad.size() <= kPathOffset + hops) return std::nullopt;
    smp.path = mad.subspan(kPathOffset + 1, hops);
    smp.partly_lid_routed =
        be16(mad.data() + 32) != kPermissiveLid || be16(mad.data() + 34) != kPermissiveLid;
  }
  return smp;
}

std::string node_description(SmpData data) { return {data.begin(), std::ranges::find(data, 0)}; }

NodeInfo NodeInfo::parse(SmpData data) {
  const uint8_t* at = data.data();
  return {.type = at[2],
          .ports = at[3],
          .node_guid = be64(at + 12),
          .port_guid = be64(at + 20),
          .partition_capacity = be16(at + 28),
          .local_port = at[36]};
}

SwitchInfo SwitchInfo::parse(SmpData data) { return {.multicast_capacity = be16(data.data() + 4)}; }

PortInfo PortInfo::parse(SmpData data) {
  const uint8_t* at = data.data();
  return {.gid_prefix = be64(at + 8),
          .lid = be16(at + 16),
          .sm_lid = be16(at + 18),
          .local_port = at[28],
          .state = static_cast<PortState>(std::min<uint8_t>(low_nibble(at[32]), 4)),
          .mtu = high_nibble(at[36]),
          .rate_mbps = lanes(at[31]) * active_lane_mbps(at),
          .client_reregister = (at[51] & 0x80) != 0,
          .mode = link_mode(at)};
}

PkeyBlock PkeyBlock::parse(uint32_t modifier, SmpData data) {
  PkeyBlock table{.port = static_cast<uint8_t>(modifier >> 16), .block = static_cast<uint16_t>(modifier)};
  for (size_t index = 0; index < table.keys.size(); ++index)
    table.keys[index] = be16(data.data() + 2 * index);
  return table;
}

SlToVl SlToVl::parse(uint32_t modifier, SmpData data) {
  SlToVl table{.in_port = static_cast<uint8_t>(modifier >> 8),
               .out_port = static_cast<uint8_t>(modifier),
               .all_in_ports = (modifier >> 17 & 1) != 0,
               .all_out_ports = (modifier >> 16 & 1) != 0};
  for (size_t sl = 0; sl < table.vl.size(); ++sl) {
    table.vl[sl] = sl % 2 == 0 ? high_nibble(data[sl / 2]) : low_nibble(data[sl / 2]);
  }
  return table;
}

MftBlock MftBlock::parse(uint32_t modifier, SmpData data) {
  MftBlock block{.first_mlid = static_cast<uint16_t>(kFirstMlid + (modifier & 0x1ff) * kEntries),
                 .first_port = static_cast<uint8_t>((modifier >> 28) * kPorts)};
  for (size_t index = 0; index < kEntries; ++index) block.masks[index] = be16(data.data() + 2 * index);
  return block;
}

SmInfo SmInfo::parse(SmpData data) {
  return {.guid = be64(data.data()),
          .activity = be32(data.data() + 16),
          .priority = high_nibble(data[20]),
          .state = low_nibble(data[20])};
}

}  // namespace mcscope::wire::mad
