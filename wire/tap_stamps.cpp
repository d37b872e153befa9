#include "wire/tap_stamps.hpp"

#include <zlib.h>

#include <cstdlib>

namespace mcscope::wire {
namespace {

std::optional<TapStamp> arista_stamp(const Frame& frame) {
  const uint8_t* const header = &frame.bytes[14];
  const size_t size = arista_header_size(header);
  if (size == 0 || be32(header + size - 4) >= kSecond) return std::nullopt;
  int64_t seconds = frame.time / kSecond;
  // The short form has only the low bits of the seconds.
  seconds = size == 12 ? be32(header + 4) : seconds + static_cast<int16_t>(be16(header + 4) - seconds);
  return TapStamp{seconds * kSecond + be32(header + size - 4)};
}

// Extensions lie between the original FCS and the time. The last byte of each has its length, and says
// whether it is the first.
std::optional<size_t> metamako_start(Bytes bytes, size_t end) {
  constexpr uint8_t kLongForm = 0x1f, kFinal = 0x20;
  for (bool more = true; more;) {
    if (end < 4) return std::nullopt;
    const uint16_t tag = be16(&bytes[end - 2]);
    const size_t words = (tag & kLongForm) == kLongForm ? (tag >> 6) + 2 : (tag >> 6 & 3) + 1;
    if (end < 4 * words) return std::nullopt;
    end -= 4 * words;
    more = (tag & kFinal) == 0;
  }
  return end;
}

std::optional<TapStamp> metamako_stamp(const Frame& frame, size_t end, std::optional<Duration> offset) {
  constexpr size_t kLeastFrame = 60;
  constexpr uint8_t kHasExtensions = 2;
  if (end < kLeastFrame + 16) return std::nullopt;
  const uint8_t* const base = &frame.bytes[end - 12];
  if (be32(base + 4) >= kSecond || (be32(base) | be32(base + 4)) == 0) return std::nullopt;
  const TapStamp stamp{be32(base) * kSecond + be32(base + 4), TapStamp::Port{be16(base + 9), base[11]}};
  if (offset && std::abs(stamp.time + *offset - frame.time) < kSecond) return stamp;
  const auto start = (base[8] & kHasExtensions) != 0 ? metamako_start(frame.bytes, end - 12) : end - 12;
  if (!start || *start < kLeastFrame + 4) return std::nullopt;
  const size_t size = *start - 4;
  const auto fcs = static_cast<uint32_t>(crc32_z(0, frame.bytes.data(), size));
  const bool right = fcs == load<uint32_t>(&frame.bytes[size]) || fcs == be32(&frame.bytes[size]);
  return right ? std::optional(stamp) : std::nullopt;
}

}  // namespace

std::optional<TapStamp> tap_stamp(const Frame& frame, std::optional<Duration> offset) {
  const size_t size = frame.bytes.size();
  if (frame.link != LinkType::ethernet || size < 32) return std::nullopt;
  if (be16(&frame.bytes[12]) == ethertype::kArista) return arista_stamp(frame);
  if (size < frame.wire_length) return std::nullopt;
  // The capture may have kept the new FCS that follows.
  if (const auto stamp = metamako_stamp(frame, size, offset)) return stamp;
  return metamako_stamp(frame, size - 4, offset);
}

}  // namespace mcscope::wire
