// Writes the analysis benchmarks' input: a pcap of 130-byte frames for each point.
#include <fmt/core.h>

#include <fstream>
#include <random>

#include "base/error.hpp"
#include "tests/support/frames.hpp"

namespace mcscope::test {
namespace {

struct Shape {
  uint64_t packets;
  uint32_t points;
  uint32_t streams;
  double faults;  // the share of a receiver's messages that are lost, doubled or late
  bool udp;
};

class PcapFile {
 public:
  PcapFile(const std::string& path, Duration offset)
      : path_(path), file_(path, std::ios::binary), offset_(offset) {
    put(std::array<uint32_t, 6>{0xa1b23c4d, 0x00040002, 0, 0, 65535, 1});
  }
  void add(Time time, const Buffer& frame) {
    const auto size = static_cast<uint32_t>(frame.size());
    time += offset_;
    put(std::array<uint32_t, 4>{static_cast<uint32_t>(time / kSecond), static_cast<uint32_t>(time % kSecond),
                                size, size});
    if (!file_.write(reinterpret_cast<const char*>(frame.data()), size)) throw os_error(path_);
  }

  std::vector<Buffer> held_back;  // by stream, until its next message has passed

 private:
  template <class T>
  void put(const T& words) {
    file_.write(reinterpret_cast<const char*>(&words), sizeof words);
  }

  std::string path_;
  std::ofstream file_;
  Duration offset_;
};

void write_captures(const std::string& folder, const Shape& shape) {
  std::vector<PcapFile> files;
  for (uint32_t point = 0; point < shape.points; ++point)
    files.emplace_back(fmt::format("{}/h{:03}.pcap", folder, point), point * 7 * kSecond);
  std::mt19937_64 random(1);
  std::uniform_real_distribution<double> uniform;
  for (uint64_t index = 0; index < shape.packets / shape.points; ++index) {
    const auto stream = static_cast<uint32_t>(index % shape.streams);
    const uint64_t count = index / shape.streams;
    Send send{.source = Gid::from_ipv4(0x0a000001 + stream % 50),
              .group = Gid::from_ipv4(0xef010000 + stream % 1000),
              .qpn = 17 + stream,
              .psn = static_cast<uint32_t>(count),
              .payload = numbered_payload(index, shape.udp ? 88 : 64),
              .ip_id = static_cast<uint16_t>(count)};
    if (shape.udp) send.udp_port = 5000;
    const Buffer frame = frame_of(send);
    for (PcapFile& file : files) {
      const Time time = 1'800'000'000 * kSecond + static_cast<Time>(index * 2000 + random() % 1000);
      file.held_back.resize(shape.streams);
      Buffer& held_back = file.held_back[stream];
      const double luck = &file == files.data() ? 1 : uniform(random);
      if (luck < shape.faults / 3) continue;
      if (luck < shape.faults * 2 / 3 && held_back.empty()) {
        held_back = frame;
        continue;
      }
      file.add(time, frame);
      if (luck < shape.faults) file.add(time + 1, frame);
      if (!held_back.empty()) file.add(time + 2, std::exchange(held_back, {}));
    }
  }
}

}  // namespace
}  // namespace mcscope::test

int main(int count, char** arguments) {
  if (count != 7) {
    fmt::print(stderr, "usage: make-captures FOLDER PACKETS POINTS STREAMS FAULT_SHARE roce|udp\n");
    return 2;
  }
  const auto whole = [&](int index) { return static_cast<uint32_t>(std::stoul(arguments[index])); };
  mcscope::test::write_captures(arguments[1], {whole(2), whole(3), whole(4), std::stod(arguments[5]),
                                               std::string_view(arguments[6]) == "udp"});
  return 0;
}
