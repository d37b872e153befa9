// The protocols that mcscope recognises. docs/feeds.md lists them.
#include <algorithm>
#include <array>
#include <bit>

#include "wire/checksum.hpp"
#include "wire/feeds/heaps.hpp"
#include "wire/feeds/protocol.hpp"
#include "wire/feeds/transport_stream.hpp"

namespace mcscope::wire::feeds {
namespace {

constexpr Field big(uint16_t offset, uint8_t width) { return {offset, width, false}; }
constexpr Field little(uint16_t offset, uint8_t width) { return {offset, width, true}; }
uint16_t le16_at(const Datagram& datagram, size_t offset) { return load<uint16_t>(&datagram.held[offset]); }

void require(bool holds, Reading& reading) {
  if (!holds) reading.role = Role::foreign;
}

void refine_mold(const Datagram& datagram, Reading& reading) {
  reading.session ^= std::rotl(uint64_t{be16(&datagram.held[8])}, 4);
  if (reading.count == 0xffff) reading.role = Role::end;
  require(reading.role == Role::end || 20 + 2 * reading.count <= datagram.length, reading);
}

bool confirm_mold(const Datagram& datagram) {
  const auto is_text = [](uint8_t byte) { return byte == 0 || (byte >= ' ' && byte <= '~'); };
  return datagram.held[0] != 0 && std::ranges::all_of(datagram.held.first(10), is_text);
}

void refine_iex(const Datagram& datagram, Reading& reading) {
  require(datagram.held[0] == 1 && datagram.held[3] == 0x80 && le16_at(datagram, 12) + 40U == datagram.length,
          reading);
}

void refine_pitch(const Datagram& datagram, Reading& reading) {
  if (reading.number == 0) reading.role = reading.count == 0 ? Role::control : Role::unsequenced;
  require(le16_at(datagram, 0) == datagram.length, reading);
}

void refine_xdp(const Datagram& datagram, Reading& reading) {
  constexpr uint8_t kHeartbeat = 1, kFailover = 10, kOriginal = 11, kReset = 12, kResent = 13,
                    kResentPart = 15, kFirstRefresh = 17, kUnavailable = 21;
  const uint8_t flag = datagram.held[2];
  if (flag == kResent || flag == kResentPart) {
    reading.role = reading.count == 0 ? Role::control : Role::repair;
  } else if (flag >= kFirstRefresh && flag <= kUnavailable) {
    reading.role = Role::unsequenced;
  } else if (flag == kReset && reading.count != 0) {
    reading.role = Role::reset;
  } else {
    require(flag == kHeartbeat || flag == kFailover || flag == kOriginal, reading);
  }
  require(le16_at(datagram, 0) == datagram.length, reading);
}

void refine_cme(const Datagram& datagram, Reading& reading) {
  constexpr uint16_t kSchema = 1;
  require(le16_at(datagram, 18) == kSchema, reading);
}

void refine_ice(const Datagram& datagram, Reading& reading) {
  require(16 + 3 * reading.count <= datagram.length, reading);
}

void refine_pgm(const Datagram& datagram, Reading& reading) {
  constexpr uint8_t kSpm = 0, kOdata = 4, kRdata = 5, kLastType = 13, kParity = 0x80;
  const uint8_t type = datagram.held[4];
  const bool data = type == kOdata || type == kRdata;
  reading.session |= uint64_t{be16(datagram.held.data())} << 48;
  if (type == kSpm) {
    reading.role = datagram.held.size() < 28 ? Role::cut : Role::heartbeat;
    if (reading.role != Role::cut) reading.number = static_cast<uint32_t>(be32(&datagram.held[24]) + 1);
    return require(datagram.length >= 36, reading);
  }
  if (!data || (datagram.held[5] & kParity) != 0) {
    reading.role = Role::control;
    return require(type <= kLastType, reading);
  }
  reading.role = datagram.held.size() < 20 ? Role::cut : type == kRdata ? Role::repair : Role::data;
  if (reading.role != Role::cut) reading.number = be32(&datagram.held[16]);
  require(24U + be16(&datagram.held[14]) <= datagram.length, reading);
}

bool confirm_pgm(const Datagram& datagram) {
  constexpr uint8_t kOptionsFollow = 1;
  const Bytes held = datagram.held;
  const uint32_t data = be16(&held[14]);
  const bool has_data = held[4] == 4 || held[4] == 5;
  if (has_data ? (held[5] & kOptionsFollow) == 0 && 24 + data != datagram.length : data != 0) return false;
  if ((held[5] & 0x3c) != 0 || be48(&held[8]) == 0) return false;
  if (!datagram.whole()) return be16(&held[6]) != 0 && be16(&held[2]) != 0;
  return ones_sum(held) == 0;
}

void refine_spead(const Datagram& datagram, Reading& reading) {
  const uint8_t* const at = datagram.held.data();
  require(at[0] == 0x53 && at[1] == 4 && at[2] + at[3] == 8 && at[2] != 0 && at[3] != 0 &&
              8 + 8U * be16(at + 6) <= datagram.length,
          reading);
}

void refine_mpegts(const Datagram& datagram, Reading& reading) {
  reading.count = datagram.length / kTsPacketSize;
  if (datagram.held.size() + kTsPacketSize < datagram.length + kTsHeaderSize) reading.role = Role::cut;
  require(datagram.held[0] == kTsSync && datagram.length % kTsPacketSize == 0, reading);
}

bool confirm_mpegts(const Datagram& datagram) {
  for (size_t at = 0; at + kTsHeaderSize <= datagram.held.size(); at += kTsPacketSize) {
    const uint8_t* const packet = &datagram.held[at];
    const bool reserved_values = (packet[3] & 0x30) == 0 || (packet[3] & 0xc0) == 0x40;
    // An adaptation field with no payload fills the packet.
    const bool hollow = (packet[3] & 0x30) == 0x20 && packet[4] != kTsPacketSize - 5;
    if (packet[0] != kTsSync || reserved_values || hollow) return false;
  }
  return true;
}

void refine_iperf(const Datagram& /*datagram*/, Reading& reading) {
  if (static_cast<int32_t>(reading.number) >= 0) return;
  reading.role = Role::end;
  reading.number = (uint64_t{1} << 32) - reading.number;
}

// Any program may send a counter and a time. Only iperf repeats the port after them, or fills with digits.
bool confirm_iperf(const Datagram& datagram) {
  constexpr std::string_view kFill = "01234567890123456789";
  const Bytes held = datagram.held;
  const auto names_port = [&](size_t at) {
    return held.size() >= at + 4 && be32(&held[at]) == datagram.port;
  };
  return datagram.port == 5001 || (datagram.port != 0 && (names_port(20) || names_port(24))) ||
         std::search(held.begin(), held.end(), kFill.begin(), kFill.end()) != held.end();
}

void refine_rtp(const Datagram& datagram, Reading& reading) {
  const uint8_t type = datagram.held[1];
  if (type >= 192 && type <= 223) reading.role = Role::control;  // RTCP on the same port
  require(datagram.held[0] >> 6 == 2, reading);
}

bool confirm_rtp(const Datagram& datagram) {
  const Bytes held = datagram.held;
  if (held[1] >= 200 && held[1] <= 204) return true;
  const uint8_t type = held[1] & 0x7f;
  size_t size = 12 + 4 * (held[0] & 0xfU);
  if ((held[0] & 0x10) != 0) size += 4 + (held.size() >= size + 4 ? 4U * be16(&held[size + 2]) : 0);
  if ((held[0] & 0x20) != 0 && datagram.whole()) {
    if (held.back() == 0) return false;
    size += held.back();
  }
  return size <= datagram.length && (type <= 34 || type >= 96) && type != 1 && type != 2;
}

constexpr std::array kProtocols{
    Protocol{.name = "iex-tp",
             .title = "IEX-TP",
             .header = 40,
             .number = little(24, 8),
             .count = little(14, 2),
             .session = little(4, 8),
             .sent = {little(32, 8)},
             .blocks = {40, little(0, 2), 2},
             .heartbeats = true,
             .starts_at_one = true,
             .refine = refine_iex},
    Protocol{.name = "xdp",
             .title = "NYSE XDP",
             .header = 16,
             .number = little(4, 4),
             .count = little(3, 1),
             .sent = {little(8, 4), kSecond, little(12, 4)},
             .blocks = {16, little(0, 2)},
             .heartbeats = true,
             .starts_at_one = true,
             .refine = refine_xdp},
    Protocol{.name = "mdp3",
             .title = "CME MDP 3",
             .unit = "packet",
             .header = 20,
             .number = little(0, 4),
             .sent = {little(4, 8)},
             .blocks = {12, little(0, 2)},
             .heartbeats = true,
             .starts_at_one = true,
             .loops = true,
             .refine = refine_cme},
    Protocol{.name = "impact",
             .title = "ICE iMpact",
             .header = 16,
             .number = big(2, 4),
             .count = big(6, 2),
             .session = big(0, 2),
             .sent = {big(8, 8), kMillisecond},
             .blocks = {16, big(1, 2), 3},
             .heartbeats = true,
             .refine = refine_ice},
    Protocol{.name = "moldudp64",
             .title = "MoldUDP64",
             .header = 20,
             .number = big(10, 8),
             .count = big(18, 2),
             .session = big(0, 8),
             .blocks = {20, big(0, 2), 2},
             .heartbeats = true,
             .starts_at_one = true,
             .refine = refine_mold,
             .confirm = confirm_mold},
    Protocol{.name = "pitch",
             .title = "Cboe PITCH",
             .header = 8,
             .number = little(4, 4),
             .count = little(2, 1),
             .session = little(3, 1),
             .blocks = {8, little(0, 1)},
             .heartbeats = true,
             .refine = refine_pitch},
    Protocol{.name = "spead",
             .title = "SPEAD",
             .unit = "packet",
             .header = 8,
             .counting = Counting::heaps,
             .refine = refine_spead,
             .confirm = [](const Datagram& datagram) { return heap_part(datagram).has_value(); }},
    Protocol{.name = "mpegts",
             .title = "MPEG-TS",
             .unit = "TS packet",
             .header = kTsHeaderSize,
             .counting = Counting::continuity,
             .weak = true,
             .refine = refine_mpegts,
             .confirm = confirm_mpegts},
    Protocol{.name = "pgm",
             .title = "PGM",
             .unit = "packet",
             .header = 16,
             .kept = 28,
             .number = big(12, 4),  // its width; the packet's type says where it is
             .session = big(8, 6),
             .many_ports = true,
             .refine = refine_pgm,
             .confirm = confirm_pgm},
    Protocol{.name = "iperf2",
             .title = "iperf 2",
             .unit = "datagram",
             .header = 12,
             .kept = 28,
             .number = big(0, 4),
             .sent = {big(4, 4), kSecond, big(8, 4), kMicrosecond},
             .weak = true,
             .refine = refine_iperf,
             .confirm = confirm_iperf},
    Protocol{.name = "rtp",
             .title = "RTP",
             .unit = "packet",
             .header = 12,
             .number = big(2, 2),
             .session = big(8, 4),
             .counting = Counting::rtp,
             .weak = true,
             .refine = refine_rtp,
             .confirm = confirm_rtp},
};

}  // namespace

std::span<const Protocol> protocols() { return kProtocols; }

}  // namespace mcscope::wire::feeds
