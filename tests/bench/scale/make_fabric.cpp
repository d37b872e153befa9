// Writes the captures of fabrics whose size, and not whose number of packets, is the work.
#include <fmt/core.h>

#include <random>

#include "tests/support/frames.hpp"
#include "wire/pcapng.hpp"

namespace mcscope::test {
namespace {

constexpr Time kStart = 1'800'000'000 * kSecond;

Gid host(uint32_t number) { return Gid::from_ipv4(0x0a000001 + number); }
Gid group(uint32_t number) { return Gid::from_ipv4(0xef010000 + number); }

std::string file_of(const std::string& folder, uint32_t number) {
  return fmt::format("{}/n{:04}.pcapng", folder, number);
}

// One sender that starts over after every `length` messages.
void write_restarts(const std::string& folder, uint32_t points, uint32_t runs, uint32_t length) {
  for (uint32_t point = 0; point < points; ++point) {
    CaptureBuilder file;
    for (uint32_t index = 0; index < runs * length; ++index) {
      const Time time = kStart + index / length * kSecond + index % length * kMillisecond + point;
      file.add(time, Send{.psn = index % length, .payload = numbered_payload(index)});
    }
    file.save(file_of(folder, point));
  }
}

// Each host sends to a group of its own, which the others of its team get.
void write_teams(const std::string& folder, uint32_t hosts, uint32_t team, uint32_t messages) {
  for (uint32_t point = 0; point < hosts; ++point) {
    CaptureBuilder file;
    const uint32_t first = point / team * team;
    for (uint32_t psn = 0; psn < messages; ++psn) {
      for (uint32_t sender = first; sender < first + team; ++sender) {
        file.add(kStart + psn * 10 * kMillisecond + sender * kMicrosecond + (sender == point ? 0 : 500),
                 Send{.source = host(sender),
                      .group = group(sender),
                      .psn = psn,
                      .payload = numbered_payload(uint64_t{sender} << 32 | psn)},
                 sender == point ? wire::Direction::out : wire::Direction::in);
      }
    }
    file.save(file_of(folder, point));
  }
}

// One pcapng with four points, on standard output. Each receiver loses 1% of the messages.
void write_pipe(uint32_t packets) {
  constexpr uint32_t kPoints = 4;
  Buffer out;
  wire::pcapng::append_section(out);
  for (uint32_t point = 0; point < kPoints; ++point)
    wire::pcapng::append_interface(out, {.name = fmt::format("h{}", point)});
  std::mt19937_64 random(1);
  for (uint32_t index = 0; index < packets / kPoints; ++index) {
    const Buffer frame = frame_of({.psn = index & 0xffffff, .payload = numbered_payload(index)});
    for (uint32_t point = 0; point < kPoints; ++point) {
      if (point != 0 && random() % 100 == 0) continue;
      wire::pcapng::append_packet(out, point,
                                  {.bytes = frame, .time = kStart + index * 4 * kMicrosecond + point});
    }
    if (out.size() < 1 << 16 && index + 1 < packets / kPoints) continue;
    if (std::fwrite(out.data(), 1, out.size(), stdout) != out.size()) return;
    out.clear();
  }
}

}  // namespace
}  // namespace mcscope::test

int main(int count, char** arguments) {
  using namespace mcscope::test;
  const std::string_view shape = count == 4 ? arguments[1] : "";
  const auto size = static_cast<uint32_t>(count == 4 ? std::stoul(arguments[2]) : 0);
  if (shape == "points") {
    write_restarts(arguments[3], size, 10, 20);
  } else if (shape == "restarts") {
    write_restarts(arguments[3], 3, size, 10);
  } else if (shape == "pairs") {
    write_teams(arguments[3], size, 2, 20);
  } else if (shape == "all") {
    write_teams(arguments[3], size, size, 4);
  } else if (shape == "pipe") {
    write_pipe(size);
  } else {
    fmt::print(stderr, "usage: make-fabric points|restarts|pairs|all SIZE FOLDER, or pipe PACKETS -\n");
    return 2;
  }
  return 0;
}
