// Builds frames and capture files for tests and benchmarks.
#pragma once

#include <filesystem>
#include <string>

#include "wire/event.hpp"
#include "wire/packet.hpp"

namespace mcscope::test {

Gid gid(std::string_view text);

// One multicast send. With `udp_port` it is a plain UDP datagram; with `dlid` a native InfiniBand packet in
// ERF; else RoCEv2.
struct Send {
  Gid source = gid("10.0.0.1");
  Gid group = gid("239.1.1.1");
  uint32_t qpn = 17;  // for UDP, the source port
  uint32_t psn = 0;
  Buffer payload = Buffer(64);
  std::optional<uint16_t> udp_port;
  std::optional<uint16_t> dlid;
  std::optional<uint16_t> vlan;
  uint8_t pcp = 0;
  uint8_t sl = 0;
  uint8_t traffic_class = 0;
  uint16_t ip_id = 0;
  uint16_t slid = 1;
  uint16_t pkey = 0xffff;
  uint32_t qkey = 0x01234567;
};

Buffer frame_of(const Send& send);
// A payload that differs with `number`.
Buffer numbered_payload(uint64_t number, size_t size = 64);
// IGMPv3, or MLDv2 for an IPv6 group.
Buffer membership_report(const Gid& host, const Gid& group, bool join);
// The MAC that these frames give a host.
Mac mac_of(const Gid& host);

// A pcapng file with one interface per link type, held in memory until it is saved.
class CaptureBuilder {
 public:
  CaptureBuilder();
  void add(Time time, Bytes frame, wire::Direction direction = wire::Direction::unknown,
           wire::LinkType link = wire::LinkType::ethernet);
  void add(Time time, const Send& send, wire::Direction direction = wire::Direction::unknown);
  template <class Record>
  void add_event(Time time, Record record) {
    add(time, wire::event_frame(std::move(record)));
  }
  // Returns the path.
  std::string save(const std::filesystem::path& path) const;

 private:
  Buffer bytes_;
  std::vector<wire::LinkType> links_;
};

// A new folder, removed with all in it at the end.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace mcscope::test
