// The buffers that an adapter receives into.
#pragma once

#include <infiniband/mlx5dv.h>

#include "capture/sources/verbs/port.hpp"

namespace mcscope::capture::verbs {

// The most packets that one poll takes.
constexpr size_t kBurst = 64;

// Registered memory on the adapter's NUMA node, in huge pages where the kernel has them to spare.
class PinnedMemory {
 public:
  PinnedMemory(const Port& port, ibv_pd* domain, size_t size);

  uint8_t* data() const { return bytes_.get(); }
  uint32_t key() const { return region_->lkey; }

 private:
  struct Unmap {
    size_t size;
    void operator()(uint8_t* bytes) const;
  };

  std::unique_ptr<uint8_t, Unmap> bytes_;
  MemoryRegion region_;
};

struct RingShape {
  ibv_qp_type type = IBV_QPT_RAW_PACKET;
  size_t bytes = 0;
  uint32_t longest = 0;  // that the adapter may write for one packet
  uint32_t margin = 0;   // ours to write before and after it; striding rings have none
  // For UD.
  uint32_t qkey = 0;
  uint16_t pkey_index = 0;
};

// Makes a QP and brings it to RTR.
QueuePair receiving_qp(const Port& port, ibv_pd* domain, ibv_cq* cq, const RingShape& shape, uint32_t depth);

// One buffer for each packet. Completions come in the order of posting, so the buffers form a ring and their
// work requests stay chained.
class SlotRing {
 public:
  static uint32_t completions(const Port& port, const RingShape& shape);
  SlotRing(const Port& port, ibv_pd* domain, ibv_cq* cq, const RingShape& shape);

  ibv_qp* qp() const { return qp_.get(); }

  // Where the packet of the next completion lies.
  bool take(uint32_t byte_len, Received& packet) {
    packet.bytes = memory_.data() + size_t{next_} * slot_size_ + margin_;
    packet.held = packet.wire_length = byte_len;
    if (++next_ == slots_) next_ = 0;
    ++taken_;
    return true;
  }
  // Hands what was taken back to the adapter, with one doorbell.
  void repost();

  // Buffers taken so far, and how many in a row may have left the adapter without one.
  uint64_t taken() const { return taken_; }
  uint64_t capacity() const { return slots_; }

 private:
  void post(uint32_t first, uint32_t count);

  const uint32_t slots_;
  const uint32_t slot_size_;
  const uint32_t margin_;
  PinnedMemory memory_;
  QueuePair qp_;
  std::vector<ibv_sge> buffers_;
  std::vector<ibv_recv_wr> requests_;
  uint32_t next_ = 0;
  uint64_t taken_ = 0;
  uint64_t reposted_ = 0;
};

// mlx5 packs many packets into each large buffer, at multiples of a stride. That spares it a descriptor fetch
// for each packet, and lets the same memory hold several times as many small ones.
class StridingRing {
 public:
  static bool offered(const Port& port);
  static uint32_t completions(const Port& port, const RingShape& shape);
  StridingRing(const Port& port, ibv_pd* domain, ibv_cq* cq, const RingShape& shape);

  ibv_qp* qp() const { return qp_.get(); }

  // The provider passes the completion's byte count on undecoded: the length in the low half, then the
  // strides used, and on top a flag for the filler that pads out a buffer which the next packet did not fit.
  bool take(uint32_t byte_len, Received& packet) {
    packet.bytes = memory_.data() + ((taken_ & (layout_.strides() - 1)) << layout_.log_stride);
    packet.held = packet.wire_length = byte_len & 0xffff;
    taken_ += byte_len >> 16 & 0x3fff;
    return byte_len >> 31 == 0;
  }
  void repost();

  // In strides. A buffer goes back only whole, and its end may be too short for a packet.
  uint64_t taken() const { return taken_; }
  uint64_t capacity() const { return uint64_t{layout_.buffers - 2} << layout_.log_strides; }

 private:
  struct Layout {
    uint32_t log_stride = 0;
    uint32_t log_strides = 0;  // of one buffer
    uint32_t buffers = 0;

    Layout(const Port& port, const RingShape& shape);
    uint32_t strides() const { return buffers << log_strides; }
    uint32_t buffer_size() const { return 1U << (log_stride + log_strides); }
  };

  void ring_doorbell(uint64_t posted);

  const Layout layout_;
  PinnedMemory memory_;
  WorkQueue queue_;
  QueueTable table_;
  QueuePair qp_;
  mlx5dv_rwq direct_{};
  uint64_t taken_ = 0;
  uint64_t posted_ = 0;
};

}  // namespace mcscope::capture::verbs
