// All that is kept of a multicast packet, and the log of one stream's packets at one place.
#pragma once

#include "analyzer/core/ledger.hpp"
#include "analyzer/digest/packing.hpp"
#include "analyzer/digest/spool.hpp"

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
  // The Internet checksum's sum of the whole payload, which even a cut frame tells by its UDP header.
  uint16_t sum() const { return static_cast<uint16_t>(number); }
  // A bit for each 4 bytes that follow the head.
  uint16_t word_bits() const { return static_cast<uint16_t>(number >> 16); }
};
static_assert(sizeof(Arrival) == kPackedRecordSize);

// Whether the payload bytes that both copies hold agree, as far as their digests can tell.
inline bool same_content(const Arrival& a, const Arrival& b) {
  if (a.length != b.length) return false;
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

// In the order of arrival, which is evidence.
class ArrivalLog {
 public:
  static constexpr size_t kMaxMarkings = 256;

  explicit ArrivalLog(Spool& spool) : chunks_(spool, true) {}

  void add(const Arrival& arrival) {
    if (size() == 0) {
      when = {arrival.time, arrival.time};
    } else {
      count_step(arrival);
    }
    summed += (arrival.flags & Arrival::kSummed) != 0;
    if (arrival.length != last_.length || arrival.held != last_.held) note_size(arrival.length, arrival.held);
    MarkingUse& use = markings[arrival.marking];
    use.packets += (arrival.flags & Arrival::kContinuation) == 0;
    use.when.to = when.to = std::max(when.to, arrival.time);
    last_ = {arrival.number, arrival.body, arrival.ip_id, arrival.length, arrival.held, arrival.flags};
    // Field by field: loading the whole, so soon after its parts were stored, would stall.
    new (chunks_.extend(sizeof arrival)) Arrival{
        arrival.time, arrival.frame_low, arrival.frame_high, arrival.marking, arrival.input,  arrival.number,
        arrival.body, arrival.head,      arrival.held,       arrival.flags,   arrival.length, arrival.ip_id};
  }
  // The further messages of the packet that was just added.
  void add_continuations(const Arrival& first, uint32_t count) {
    const auto flags = static_cast<uint8_t>((first.flags | Arrival::kContinuation) & ~Arrival::kNewRun);
    for (; count > 0; --count) {
      new (chunks_.extend(sizeof first))
          Arrival{first.time, first.frame_low, first.frame_high, first.marking, first.input,  ++last_.number,
                  first.body, first.head,      first.held,       flags,         first.length, first.ip_id};
    }
  }
  [[gnu::always_inline]] void prefetch_end(uint8_t marking) const {
    __builtin_prefetch(chunks_.open_end());
    if (marking >= markings.size()) return;
    __builtin_prefetch(&markings[marking].packets);
    __builtin_prefetch(&markings[marking].when.to);
  }
  // The index of a marking. Past kMaxMarkings, all further ones count as the last.
  uint8_t marking_index(const Marking& marking, Time time, FrameRef at);

  // A log of the same stream and place, to which arrivals of this one can be added again.
  ArrivalLog emptied(Spool& spool) const;

  uint64_t size() const { return chunks_.size() / sizeof(Arrival); }
  uint64_t total() const { return forgotten_ + size(); }
  // Drops the arrivals before that index. The markings go on counting them.
  void forget_before(uint64_t index);
  const ChunkLog& chunks() const { return chunks_; }

  Interval when;
  std::vector<MarkingUse> markings;
  uint32_t number_bits = 0;   // 0 if the arrivals have no numbers
  uint64_t first_number = 0;  // with all its bits
  uint64_t good_icrcs = 0;
  uint64_t bad_icrcs = 0;
  uint64_t summed = 0;
  uint16_t shortest = UINT16_MAX;  // payload
  uint16_t longest = 0;
  uint8_t least_cut = wire::Fingerprint::kBodyBytes;  // the least `held` that is short of the payload
  uint8_t most_held = 0;
  // How often an arrival, against the one before it:
  uint64_t numbers_back = 0;     // has the same or a lower number
  uint64_t numbers_leaping = 0;  // has a number far away
  uint64_t ip_ids_changed = 0;
  uint64_t ip_ids_back = 0;
  uint64_t repeats = 0;         // has the same content
  uint64_t stamps_stalled = 0;  // is no later than the latest so far

 private:
  void count_step(const Arrival& arrival) {
    if (number_bits != 0) {
      const int64_t step = number_step(last_.number, arrival.number, number_bits);
      numbers_back += step <= 0 || (arrival.flags & (Arrival::kNewRun | Arrival::kRepair)) != 0;
      numbers_leaping += step > 100 || step < -100;
    }
    ip_ids_changed += arrival.ip_id != last_.ip_id;
    ip_ids_back += static_cast<int16_t>(arrival.ip_id - last_.ip_id) < 0;
    repeats += arrival.body == last_.body &&
               ((arrival.flags & last_.flags & Arrival::kSummed) == 0 || arrival.number == last_.number);
    stamps_stalled += arrival.time <= when.to && (arrival.flags & Arrival::kContinuation) == 0;
  }

  void note_size(uint16_t length, uint8_t held);

  ChunkLog chunks_;
  uint64_t forgotten_ = 0;
  struct {
    uint32_t number;
    uint32_t body;
    uint16_t ip_id;
    uint16_t length;
    uint8_t held;
    uint8_t flags;
  } last_{.held = UINT8_MAX};
};

// Reads a log at any index, and quickly at the next.
class ArrivalReader {
 public:
  explicit ArrivalReader(const ArrivalLog& log) : chunks_(&log.chunks()) {}

  // Both are valid until another piece of the log is read. from() stops at `end` or at the end of a piece.
  std::span<const Arrival> from(uint64_t index, uint64_t end) {
    const Arrival& first = at(index);
    const uint64_t piece_end = (piece_.start + piece_.bytes.size()) / sizeof(Arrival);
    return {&first, std::min(end, piece_end) - index};
  }
  const Arrival& at(uint64_t index) {
    const uint64_t offset = index * sizeof(Arrival);
    if (offset - piece_.start >= piece_.bytes.size()) chunks_->load(offset, piece_);
    return *reinterpret_cast<const Arrival*>(piece_.bytes.data() + (offset - piece_.start));
  }
  Arrival operator[](uint64_t index) { return at(index); }
  uint64_t size() const { return chunks_->size() / sizeof(Arrival); }

 private:
  const ChunkLog* chunks_;
  ChunkLog::Piece piece_;
};

// One log of several files' arrivals, interleaved by time, with the order within each kept.
ArrivalLog interleave(const std::vector<const ArrivalLog*>& logs, Spool& spool);

}  // namespace mcscope::analyzer
