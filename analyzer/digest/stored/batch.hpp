// A stretch of one log as a stored digest has it: single packets, and what is kept of those between them.
#pragma once

#include "analyzer/digest/digest.hpp"
#include "analyzer/digest/stored/coder.hpp"

namespace mcscope::analyzer {

// Anchors are the packets for which this ends in many zeros. It survives a rewritten IP ID and a short snap
// length, and differs each time that a short number comes round.
inline uint64_t anchor_id(uint64_t stream_hash, uint32_t bits, const Arrival& arrival) {
  return mix(stream_hash, bits > 16 ? arrival.number : uint64_t{arrival.head} << 32 | arrival.number);
}

// A packet's first arrival, and how many further messages it holds.
struct LoggedPacket {
  Arrival first;
  uint32_t more = 0;

  uint32_t last_number() const { return first.number + more; }
};

// The packets between two that are stored, whose numbers all rise by one step.
struct Elision {
  // Messages whose times lie on a line. Times are in units of the batch's tolerance.
  struct Piece {
    uint32_t messages = 0;
    int64_t pause = 0;  // since the end of the last piece, or since the packet before
    int64_t duration = 0;
  };

  uint32_t before = 0;  // the index of the stored packet that follows
  uint32_t packets = 0;
  uint32_t step = 1;
  uint32_t body = 0;  // as in an elided Arrival
  uint16_t ip_id = 0;
  uint64_t bytes = 0;
  std::vector<Piece> pieces;
};

struct ArrivalBatch {
  static constexpr size_t kMostPackets = 1 << 14;

  std::vector<LoggedPacket> packets;
  std::vector<Elision> elisions;
  std::vector<ContentCheck> checks;
  Duration tolerance = 0;  // of the elisions' times
  uint8_t coarseness = 0;
  uint8_t time_shift = 0;  // the packets' times lose this many bits

  Detail detail() const;
  // Spells out the short elisions, and adds the others as ranges.
  void add_to(ArrivalLog& log) const;
};

// Reads whole packets, as many as a batch may have, and returns the index after them.
uint64_t read_packets(const ArrivalLog& log, uint64_t index, std::vector<LoggedPacket>& packets);

void code(Encoder& coder, const ArrivalBatch& batch);
void code(Decoder& coder, ArrivalBatch& batch);

}  // namespace mcscope::analyzer
