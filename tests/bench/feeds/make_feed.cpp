// Writes the feed benchmarks' input: a pcap of one feed's 130-byte frames, of which one in 10,000 is lost.
#include <fmt/core.h>

#include <array>
#include <fstream>
#include <random>

#include "base/error.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::test {
namespace {

constexpr size_t kPayloadSize = 88;

void put_rtp(Buffer& payload, uint64_t index) {
  put_be16(payload.data(), 0x8060);
  put_be16(&payload[2], static_cast<uint16_t>(index));
  put_be32(&payload[4], static_cast<uint32_t>(index * 18 / 100));
  put_be32(&payload[8], 0x1234abcd);
}

void put_mold(Buffer& payload, uint64_t index, uint16_t messages) {
  std::memcpy(payload.data(), "SESSION001", 10);
  put_be64(&payload[10], 1 + index * messages);
  put_be16(&payload[18], messages);
  const size_t block = (kPayloadSize - 20) / messages;
  for (size_t at = 20; at < kPayloadSize; at += block)
    put_be16(&payload[at], static_cast<uint16_t>(block - 2));
}

void write_feed(const std::string& path, uint64_t packets, uint16_t mold_messages) {
  std::ofstream file(path, std::ios::binary);
  const auto put = [&](const void* bytes, size_t size) {
    if (!file.write(static_cast<const char*>(bytes), static_cast<std::streamsize>(size)))
      throw os_error(path);
  };
  const std::array<uint32_t, 6> header{0xa1b23c4d, 0x00040002, 0, 0, 65535, 1};
  put(header.data(), sizeof header);
  std::mt19937_64 random(1);
  for (uint64_t index = 0; packets > 0; ++index) {
    if (random() % 10'000 == 0) continue;
    Send send{.source = Gid::from_ipv4(0x0a000001),
              .group = Gid::from_ipv4(0xef010101),
              .payload = numbered_payload(index, kPayloadSize),
              .ip_id = static_cast<uint16_t>(index)};
    send.udp_port = 5004;
    if (mold_messages == 0) {
      put_rtp(send.payload, index);
    } else {
      put_mold(send.payload, index, mold_messages);
    }
    const Buffer frame = frame_of(send);
    const Time time = 1'800'000'000 * kSecond + static_cast<Time>(index * 2000 + random() % 1000);
    const auto size = static_cast<uint32_t>(frame.size());
    const std::array record{static_cast<uint32_t>(time / kSecond), static_cast<uint32_t>(time % kSecond),
                            size, size};
    put(record.data(), sizeof record);
    put(frame.data(), frame.size());
    --packets;
  }
}

}  // namespace
}  // namespace mcscope::test

int main(int count, char** arguments) {
  if (count != 4) {
    fmt::print(stderr,
               "usage: make-feed FILE PACKETS 0|1|2|4 (RTP, or MoldUDP64 with so many messages a packet)\n");
    return 2;
  }
  mcscope::test::write_feed(arguments[1], std::stoul(arguments[2]),
                            static_cast<uint16_t>(std::stoul(arguments[3])));
  return 0;
}
