// Checks RoCEv2 packets' ICRCs with mcscope's code and with libraries. Prints the nanoseconds that each
// takes.
#include <fmt/core.h>
#include <isa-l/crc.h>
#include <libdeflate.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <ctime>

#include "tests/support/frames.hpp"
#include "wire/icrc.hpp"

namespace {

using namespace mcscope;

constexpr size_t kPackets = 64;

// A library cannot treat the bits that routers rewrite as ones, so it is given a masked copy. For a short
// packet one call on a whole copy is the faster way, and for a long one two calls.
template <size_t kCopied, class Crc>
bool is_good_by(Crc crc, const wire::Packet& packet) {
  constexpr uint32_t kAfterLrh = 0x2144df1c;  // the CRC of eight bytes of ones
  const Bytes covered = packet.icrc_span.first(packet.icrc_span.size() - 4);
  const size_t copied = std::min(covered.size(), kCopied);
  std::array<uint8_t, kCopied> head;
  std::memcpy(head.data(), covered.data(), copied);
  head[1] = head[8] = head[10] = head[11] = head[26] = head[27] = head[32] = 0xff;
  uint32_t sum = crc(kAfterLrh, head.data(), copied);
  if (copied < covered.size()) sum = crc(sum, covered.data() + copied, covered.size() - copied);
  return sum == load<uint32_t>(covered.data() + covered.size());
}

double cpu_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

// The best of many short rounds.
template <class Check>
double time_of(const std::vector<wire::Packet>& packets, Check check) {
  constexpr size_t kRepeats = 200;
  double best = 1e9;
  for (int round = 0; round < 20; ++round) {
    const double start = cpu_nanoseconds();
    for (size_t repeat = 0; repeat < kRepeats; ++repeat) {
      if (!std::ranges::all_of(packets, check))
        throw std::logic_error("a right ICRC was taken for a wrong one");
    }
    best = std::min(best, (cpu_nanoseconds() - start) / (kRepeats * kPackets));
  }
  return best;
}

template <class Crc>
double best_time_of(const std::vector<wire::Packet>& packets, Crc crc) {
  return std::min(time_of(packets, [&](const wire::Packet& packet) { return is_good_by<48>(crc, packet); }),
                  time_of(packets, [&](const wire::Packet& packet) { return is_good_by<512>(crc, packet); }));
}

}  // namespace

int main() try {
  for (const size_t size : {64, 256, 1024, 4096}) {
    std::vector<Buffer> frames(kPackets);
    std::vector<wire::Packet> packets;
    for (uint32_t psn = 0; psn < kPackets; ++psn) {
      frames[psn] = test::frame_of({.psn = psn, .payload = test::numbered_payload(psn, size)});
      packets.push_back(wire::decode({.bytes = frames[psn], .link = wire::LinkType::ethernet}));
    }
    fmt::print(
        "{} {} {} {}\n", size,
        time_of(packets, [](const wire::Packet& packet) { return check_icrc(packet) == wire::Icrc::good; }),
        best_time_of(packets, crc32_gzip_refl), best_time_of(packets, libdeflate_crc32));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
