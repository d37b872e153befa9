#include "tests/unit/everyday/spoiling.hpp"

#include <algorithm>

#include "tests/unit/everyday/filing.hpp"

namespace mcscope::test {
namespace {

constexpr size_t kIpAt = 14;
constexpr size_t kUdpAt = 34;

uint16_t folded_sum(Bytes bytes, uint32_t sum = 0) {
  for (size_t at = 0; at < bytes.size(); ++at) sum += uint32_t{bytes[at]} << (at % 2 == 0 ? 8 : 0);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return static_cast<uint16_t>(sum);
}

// With offload, the field holds only the pseudo-header's sum.
void set_udp_checksum(Buffer& frame, bool offloaded) {
  const Bytes udp = Bytes(frame).subspan(kUdpAt);
  const uint16_t pseudo =
      folded_sum(Bytes(frame).subspan(kIpAt + 12, 8), 17 + static_cast<uint32_t>(udp.size()));
  const auto whole = static_cast<uint16_t>(~folded_sum(udp, pseudo));
  put_be16(&frame[kUdpAt + 6], offloaded ? pseudo : whole == 0 ? 0xffff : whole);
}

// UDP_SEGMENT shows a send as one datagram, and UDP_GRO joins a few that come close together.
std::vector<Passing> joined(const std::vector<Passing>& passings, size_t most) {
  std::vector<Passing> result;
  size_t count = 0;
  for (const Passing& passing : passings) {
    const bool joins = !result.empty() && passing.call != 0 && passing.call == result.back().call &&
                       passing.message == result.back().message + count && count < most;
    if (joins) {
      append(result.back().send.payload, passing.send.payload);
    } else {
      result.push_back(passing);
    }
    count = joins ? count + 1 : 1;
  }
  return result;
}

Buffer with_cooked_header(const Buffer& frame, bool outgoing) {
  Buffer cooked = {0, static_cast<uint8_t>(outgoing ? 4 : 2), 0, 1, 0, 6};
  append(cooked, Bytes(frame).subspan(6, 6));
  cooked.resize(14);
  append(cooked, Bytes(frame).subspan(12));
  return cooked;
}

Recording record(const Scene& scene, const Host& host, Dice& dice) {
  const std::string& name = host.name;
  std::vector<Passing> passings = host.passings;
  const bool offloads = host.sends && dice.chance(50);
  if (scene.segments && (host.sends || (name != "h1" && dice.happens(50, name + " has UDP_GRO"))))
    passings = joined(passings, host.sends ? SIZE_MAX : static_cast<size_t>(dice.number(2, 8)));
  const auto edge = [&] { return dice.number(1, static_cast<int64_t>(scene.calm) / 2); };
  if (!host.sends && dice.happens(25, name + " starts late")) {
    const auto first = static_cast<size_t>(edge());
    std::erase_if(passings, [&](const Passing& passing) { return passing.message < first; });
  }
  if (!host.sends && host.duplicated == 0 && dice.happens(25, name + " stops early")) {
    const size_t end = scene.messages - static_cast<size_t>(edge());
    std::erase_if(passings, [&](const Passing& passing) { return passing.message >= end; });
  }

  Recording recording{.name = name};
  const bool cooked = dice.happens(12, name + " has cooked v1 headers from a bridge and its port");
  if (cooked) recording.link = wire::LinkType::linux_cooked;
  if (dice.happens(25, name + " has a snap length"))
    recording.snap_length = dice.among<uint32_t>({96, 96, 128, 200});
  recording.microseconds = dice.happens(30, name + " has microseconds");
  const Duration offset =
      dice.happens(50, name + "'s clock is off") ? dice.number(-3600 * kSecond, 3600 * kSecond) : 0;
  const double drift = offset == 0 ? 0 : static_cast<double>(dice.number(-50, 50)) * 1e-6;
  for (const Passing& passing : passings) {
    Buffer frame = frame_of(passing.send);
    const bool is_joined =
        passing.send.payload.size() > host.passings[0].send.payload.size() && scene.segments;
    if (passing.send.udp_port && scene.checksums) set_udp_checksum(frame, offloads || is_joined);
    if (cooked) frame = with_cooked_header(frame, host.sends);
    const Time time = passing.time + offset +
                      static_cast<Duration>(drift * static_cast<double>(passing.time - passings[0].time));
    recording.frames.push_back({time, frame});
    if (cooked) recording.frames.push_back({time, frame});
  }
  return recording;
}

}  // namespace

void write_spoilt_captures(const Scene& scene, Dice& dice, const std::filesystem::path& folder) {
  std::vector<Recording> recordings;
  for (const Host& host : scene.hosts) recordings.push_back(record(scene, host, dice));
  if (dice.happens(2, "a faultless run of the next day lies there too")) {
    constexpr Duration kDay = 86'400 * kSecond;
    for (const Host& host : scene.hosts) {
      Recording& later = recordings.emplace_back(Recording{.name = host.name + "-tue"});
      for (const Passing& passing : scene.next_day)
        later.frames.push_back({passing.time + kDay + dice.number(0, 600), frame_of(passing.send)});
    }
  }
  file_carelessly(std::move(recordings), dice, folder);
}

}  // namespace mcscope::test
