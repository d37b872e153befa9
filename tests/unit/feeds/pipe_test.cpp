// A long pipe is judged piece by piece, and must come to the counts of the same capture as a file.
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <thread>

#include "analyzer/engine.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::analyzer {
namespace {

struct TwoLines {
  std::string pcap;
  std::map<std::string_view, uint64_t> counts;
};

// MoldUDP64 for ten minutes, with two messages to a packet and a heartbeat after every tenth.
TwoLines two_lines() {
  constexpr uint64_t kPackets = 3000;
  TwoLines made;
  const auto put = [&](const auto& bytes) {
    made.pcap.append(reinterpret_cast<const char*>(bytes.data()), bytes.size() * sizeof bytes[0]);
  };
  const auto send = [&](uint32_t line, Time time, uint64_t number, uint16_t count) {
    test::Send packet{
        .group = Gid::from_ipv4(0xef010101 + line), .payload = Buffer(20 + 10U * count), .udp_port = 5000};
    std::memcpy(packet.payload.data(), "SESSION001", 10);
    put_be64(&packet.payload[10], number);
    put_be16(&packet.payload[18], count);
    for (size_t i = 0; i < count; ++i) {
      put_be16(&packet.payload[20 + 10 * i], 8);
      put_be64(&packet.payload[22 + 10 * i], number + i);
    }
    const Buffer frame = test::frame_of(packet);
    const auto size = static_cast<uint32_t>(frame.size());
    put(std::array{static_cast<uint32_t>(time / kSecond), static_cast<uint32_t>(time % kSecond), size, size});
    put(frame);
  };
  put(std::array<uint32_t, 6>{0xa1b23c4d, 0x00040002, 0, 0, 65535, 1});
  std::mt19937_64 random(1);
  for (uint64_t index = 0; index < kPackets; ++index) {
    const Time time = 1'800'000'000 * kSecond + static_cast<Time>(index) * 200 * kMillisecond;
    const uint64_t lost_on = index > 0 && index + 1 < kPackets && random() % 10 == 0 ? 1 + random() % 3 : 0;
    if (lost_on != 0) made.counts[lost_on == 3 ? "upstream-loss" : "line-loss"] += 2;
    for (const uint32_t line : {0U, 1U}) {
      if ((lost_on >> line & 1) == 0) send(line, time + line * kMillisecond, 1 + 2 * index, 2);
    }
    for (uint32_t line = 0; line < 2 && index % 10 == 0; ++line)
      send(line, time + (100 + line) * kMillisecond, 3 + 2 * index, 0);
  }
  return made;
}

std::map<std::string_view, uint64_t> counts_in(const std::string& path) {
  Options options;
  options.frames_per_pass = 700;
  std::map<std::string_view, uint64_t> counts;
  const auto analysis = analyze({path}, options);
  for (const Finding& finding : analysis->findings) counts[finding.code.text()] += finding.count;
  return counts;
}

TEST(FeedLines, CountAlikeInAFileAndInAPipe) {
  const TwoLines made = two_lines();
  const std::string path = testing::TempDir() + "mcscope-lines-" + std::to_string(getpid()) + ".pcap";
  const auto write = [&] { std::ofstream(path, std::ios::binary) << made.pcap; };
  write();
  EXPECT_EQ(counts_in(path), made.counts);
  unlink(path.c_str());
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  {
    const std::jthread writer(write);
    EXPECT_EQ(counts_in(path), made.counts);
  }
  unlink(path.c_str());
}

}  // namespace
}  // namespace mcscope::analyzer
