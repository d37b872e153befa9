#include "tests/support/frames.hpp"

#include <algorithm>
#include <fstream>

#include "base/error.hpp"
#include "wire/icrc.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::test {
namespace {

uint8_t* grow(Buffer& frame, size_t size) {
  frame.resize(frame.size() + size);
  return frame.data() + frame.size() - size;
}

uint16_t internet_checksum(const uint8_t* at, size_t size) {
  uint32_t sum = 0;
  for (size_t i = 0; i < size; i += 2) sum += be16(at + i);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<uint16_t>(~sum);
}

void add_ethernet(Buffer& frame, const Send& send) {
  const uint32_t low = send.group.ipv4();
  put_be48(grow(frame, 6), send.group.is_ipv4() ? 0x01005e000000 | (low & 0x7fffff) : 0x333300000000 | low);
  put_be48(grow(frame, 6), mac_of(send.source));
  if (send.vlan) put_be32(grow(frame, 4), 0x81000000 | uint32_t{send.pcp} << 13 | *send.vlan);
  put_be16(grow(frame, 2), send.group.is_ipv4() ? wire::ethertype::kIpv4 : wire::ethertype::kIpv6);
}

// IPv4, or IPv6 and the GRH, which look alike.
void add_network(Buffer& frame, const Send& send, uint8_t protocol, size_t payload) {
  if (send.group.is_ipv4()) {
    uint8_t* ip = grow(frame, 20);
    put_be32(ip, 0x45000000 | uint32_t{send.traffic_class} << 16 | static_cast<uint32_t>(20 + payload));
    put_be32(ip + 4, uint32_t{send.ip_id} << 16 | 0x4000);
    ip[8] = 16;
    ip[9] = protocol;
    put_be32(ip + 12, send.source.ipv4());
    put_be32(ip + 16, send.group.ipv4());
    put_be16(ip + 10, internet_checksum(ip, 20));
    return;
  }
  put_be32(grow(frame, 4), 0x60000000 | uint32_t{send.traffic_class} << 20);
  put_be32(grow(frame, 4), static_cast<uint32_t>(payload) << 16 | uint32_t{protocol} << 8 | 16);
  append(frame, send.source.bytes);
  append(frame, send.group.bytes);
}

void add_udp(Buffer& frame, const Send& send, uint32_t source_port, uint16_t port, size_t payload) {
  add_network(frame, send, 17, 8 + payload);
  put_be64(grow(frame, 8), uint64_t{source_port} << 48 | uint64_t{port} << 32 | (8 + payload) << 16);
}

}  // namespace

Gid gid(std::string_view text) { return Gid::parse(text).value(); }

Mac mac_of(const Gid& host) { return 0x525400000000 | (host.ipv4() & 0xffffff); }

Buffer frame_of(const Send& send) {
  Buffer frame;
  frame.reserve(send.payload.size() + 100);
  const size_t pad = -send.payload.size() & 3;
  const size_t transport = 20 + send.payload.size() + pad + 4;
  size_t covered = 16;
  if (send.dlid) {
    const size_t length = 8 + wire::kGrhSize + transport;
    grow(frame, 8);
    put_be64(grow(frame, 8), uint64_t{21} << 56 | uint64_t{4} << 48 | (16 + length + 2) << 32 | (length + 2));
    put_be64(grow(frame, 8),
             (uint64_t{send.sl} << 4 | 3) << 48 | uint64_t{*send.dlid} << 32 | length / 4 << 16 | send.slid);
    add_network(frame, send, 0x1b, transport);
  } else {
    add_ethernet(frame, send);
    if (send.udp_port) {
      add_udp(frame, send, send.qpn, *send.udp_port, send.payload.size());
      append(frame, send.payload);
      return frame;
    }
    covered = frame.size();
    add_udp(frame, send, 0xc000 | (send.qpn & 0x3fff), wire::kRoceUdpPort, transport);
  }
  put_be32(grow(frame, 4), 0x64000000 | static_cast<uint32_t>(pad) << 20 | send.pkey);
  put_be32(grow(frame, 4), wire::kMulticastQpn);
  put_be32(grow(frame, 4), send.psn & 0xffffff);
  put_be32(grow(frame, 4), send.qkey);
  put_be32(grow(frame, 4), send.qpn);
  append(frame, send.payload);
  grow(frame, pad);
  const auto transport_kind = send.dlid ? wire::Transport::infiniband : wire::Transport::roce_v2;
  const uint32_t icrc = wire::compute_icrc(transport_kind, Bytes(frame).subspan(covered));
  store(grow(frame, 4), icrc);
  if (send.dlid) grow(frame, 2);
  return frame;
}

Buffer numbered_payload(uint64_t number, size_t size) {
  Buffer payload(std::max<size_t>(size, 8));
  put_be64(payload.data(), number);
  return payload;
}

Buffer membership_report(const Gid& host, const Gid& group, bool join) {
  const bool ipv4 = group.is_ipv4();
  Buffer report = {static_cast<uint8_t>(ipv4 ? 0x22 : 143), 0, 0, 0, 0, 0, 0, 1,
                   static_cast<uint8_t>(join ? 4 : 3),      0, 0, 0};
  append(report, Bytes(group.bytes).last(ipv4 ? 4 : 16));
  if (ipv4) put_be16(&report[2], internet_checksum(report.data(), report.size()));
  const Send envelope{.source = host, .group = gid(ipv4 ? "224.0.0.22" : "ff02::16")};
  Buffer frame;
  add_ethernet(frame, envelope);
  add_network(frame, envelope, ipv4 ? 2 : 58, report.size());
  append(frame, report);
  return frame;
}

CaptureBuilder::CaptureBuilder() { wire::pcapng::append_section(bytes_); }

void CaptureBuilder::add(Time time, Bytes frame, wire::Direction direction, wire::LinkType link) {
  const auto interface =
      static_cast<uint32_t>(std::find(links_.begin(), links_.end(), link) - links_.begin());
  if (interface == links_.size()) {
    links_.push_back(link);
    wire::pcapng::append_interface(bytes_, {.link = link});
  }
  wire::pcapng::append_packet(bytes_, interface,
                              {.bytes = frame, .link = link, .direction = direction, .time = time});
}

void CaptureBuilder::add(Time time, const Send& send, wire::Direction direction) {
  add(time, frame_of(send), direction, send.dlid ? wire::LinkType::erf : wire::LinkType::ethernet);
}

std::string CaptureBuilder::save(const std::filesystem::path& path) const {
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(bytes_.data()), static_cast<std::streamsize>(bytes_.size()));
  if (!file.flush()) throw os_error(path.string());
  return path.string();
}

ScratchFolder::ScratchFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "mcscope-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw os_error(pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace mcscope::test
