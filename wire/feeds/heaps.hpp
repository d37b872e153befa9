// SPEAD cuts numbered heaps into packets, each of which says where in its heap it lies.
#pragma once

#include <optional>

#include "wire/feeds/protocol.hpp"

namespace mcscope::wire::feeds {

struct HeapPart {
  int64_t heap = 0;
  int64_t heap_size = 0;  // 0 if the sender does not say
  int64_t offset = 0;
  int64_t size = 0;
  bool controls = false;  // it starts or stops the stream
  bool stops = false;
  uint32_t header = 0;  // the bytes that hold these
};

// Of a datagram that starts as SPEAD does. Nothing if the items are absent, cut or at odds with its length.
std::optional<HeapPart> heap_part(const Datagram& datagram);

// The heaps to which some packets in a row belong.
struct HeapRange {
  int64_t first = 0;
  int64_t last = 0;
};

// Senders that share a stream each take every Nth heap number, so the step is learnt.
class HeapOrder {
 public:
  // Learns from heaps that are yet to be followed.
  void preview(const HeapPart& part);
  // By how many packets this one is ahead of the furthest so far: 1 if it is the next. Nothing if the heaps
  // follow no pattern that tells.
  std::optional<int64_t> step_to(const HeapPart& part);
  // Of the packets that the last step ahead passed over.
  const HeapRange& skipped() const { return skipped_; }
  // The next heap need not follow the last.
  void forget() { top_.reset(); }

 private:
  std::optional<HeapPart> top_;
  HeapRange skipped_;
  std::optional<int64_t> previewed_;
  int64_t heap_step_ = 0;
  int64_t packet_size_ = 1;  // the largest
};

}  // namespace mcscope::wire::feeds
