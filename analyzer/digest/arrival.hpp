// All that is kept of a multicast packet.
#pragma once

#include "analyzer/core/ledger.hpp"
#include "analyzer/digest/packing.hpp"

namespace mcscope::analyzer {

struct Arrival {
  enum : uint8_t {
    kBadIcrc = 1,
    // Of a feed: a packet's second or later message, and a heartbeat's word that `number` has been sent. With
    // both, no packet stands behind it.
    kContinuation = 2,
    kAnnouncement = 4,
    kRepair = 8,
    kNewRun = 16,   // the protocol says that the numbers start again here
    kOutside = 32,  // it has no number; with kAnnouncement it is no message either
    // A datagram without a number may keep more of its payload's digest in `number`: sum() and word_bits().
    kSummed = 64,
    kHasWordBits = 128,
  };

  // Values of `held` for what was cut out of a joined datagram: only the head is known, or only the length.
  static constexpr uint8_t kFirstSegment = wire::Fingerprint::kBodyBytes + 1;
  static constexpr uint8_t kInnerSegment = wire::Fingerprint::kBodyBytes + 2;
  // Of a numbered packet in a stored digest. Its `body` and `ip_id` only count how often that number had come
  // with another payload or IP ID before, so they tell apart the copies at one place and no more.
  static constexpr uint8_t kElided = wire::Fingerprint::kBodyBytes + 3;
  // Its `body` if what came with that number before had been forgotten.
  static constexpr uint8_t kUnknownVersion = 127;

  Time time;  // on its point's own clock
  uint32_t frame_low;
  uint8_t frame_high;
  uint8_t marking;  // index into the log's markings
  uint16_t input;
  uint32_t number;  // the PSN, or the low bits of the sequence number
  uint32_t body;    // these three are the payload's digest
  uint16_t head;
  uint8_t held;
  uint8_t flags;
  uint16_t length;
  uint16_t ip_id;

  FrameRef at() const { return {input, uint64_t{frame_high} << 32 | frame_low}; }
  bool is_inner_segment() const { return held == kInnerSegment; }
  bool is_elided() const { return held == kElided; }
  bool continues_packet() const { return (flags & kContinuation) != 0; }
  bool starts_bad_packet() const { return (flags & (kBadIcrc | kContinuation)) == kBadIcrc; }
  // A message that needs no second look.
  bool is_plain() const { return (flags & ~kContinuation) == 0; }
  void set_frame(uint64_t frame) {
    frame_low = static_cast<uint32_t>(frame);
    frame_high = static_cast<uint8_t>(frame >> 32);
  }
  // The Internet checksum's sum of the whole payload, which even a cut frame tells by its UDP header.
  uint16_t sum() const { return static_cast<uint16_t>(number); }
  // A bit for each 4 bytes that follow the head.
  uint16_t word_bits() const { return static_cast<uint16_t>(number >> 16); }
};
static_assert(sizeof(Arrival) == kPackedRecordSize);

// Whether the payload bytes that both copies hold agree, as far as their digests can tell.
inline bool same_content(const Arrival& a, const Arrival& b) {
  if (a.length != b.length) return a.is_elided() && b.is_elided() && a.body == b.body;
  const uint32_t both = a.flags & b.flags;
  if ((both & Arrival::kSummed) != 0 && a.sum() != b.sum()) return false;
  if (a.held == b.held) return a.body == b.body && a.head == b.head;
  const size_t held = std::min(a.held, b.held);
  if (held < wire::Fingerprint::kHeadBytes) return true;
  const uint32_t words =
      (both & Arrival::kHasWordBits) != 0 ? (1U << (held - wire::Fingerprint::kHeadBytes) / 4) - 1 : 0;
  return a.head == b.head && ((a.word_bits() ^ b.word_bits()) & words) == 0;
}

// Whether one could be the other's first segment.
inline bool same_start(const Arrival& a, const Arrival& b) {
  if (a.held == b.held) return a.body == b.body;
  return std::min(a.held, b.held) >= wire::Fingerprint::kHeadBytes && a.head == b.head;
}

// The distance between two numbers that wrap at `bits`, by the shorter way.
inline int64_t number_step(int64_t from, uint32_t to, uint32_t bits) {
  const uint32_t unused = 32 - std::min(bits, 32U);
  return static_cast<int32_t>((to - static_cast<uint32_t>(from)) << unused) >> unused;
}

}  // namespace mcscope::analyzer
