// The receive loop that the verbs sources share.
#pragma once

#include <array>
#include <variant>

#include "capture/sources/verbs/adapter_clock.hpp"
#include "capture/sources/verbs/ring.hpp"

namespace mcscope::capture::verbs {

// What a UD completion says of its packet beside the GRH.
struct Origin {
  uint32_t qpn = 0;
  uint32_t flags = 0;      // ibv_wc_flags
  uint32_t immediate = 0;  // in the wire's byte order
  uint16_t lid = 0;
  uint8_t sl = 0;
};

// What to ask of the adapter. The receiver settles for less where it is refused.
struct Features {
  bool stamps = true;
  bool striding = true;
  bool origins = false;
};

class Receiver {
 public:
  // A `shape.bytes` of 0 takes the default, or what the limit on locked memory leaves of it.
  static std::unique_ptr<Receiver> open(const Port& port, RingShape shape, Features wanted);
  Receiver(Port port, const RingShape& shape, Features features);

  ibv_qp* qp() const;
  // Adds the clock and the kind of queue.
  void describe(SourceInfo& info) const;

  // The next burst, which stays ours until the next call. If there is none it waits for up to `patience`.
  std::span<Received> receive(Duration patience = 10 * kMillisecond);
  // Of that burst's packets, if they were asked for.
  const Origin& origin(size_t index) const { return origins_[index]; }

  // Throws Error once the device or the queue has failed.
  SourceStatus status(Recorder& recorder);

 private:
  // Whether, and since when, the adapter may have been without a buffer.
  struct Backlog {
    Time empty_at = wall_clock();
    uint64_t taken_then = 0;
    std::optional<Time> full_since;  // until status() has dealt with it
  };

  void create_cq(uint32_t depth);
  size_t poll();
  template <class Ring>
  size_t poll_into(Ring& ring);
  template <class Ring>
  bool poll_stamped(Ring& ring, size_t& count);
  template <class Ring>
  bool poll_classic(Ring& ring, size_t& count);
  size_t wait(Duration patience);
  void read_events();
  void count_drops(Recorder& recorder);
  std::optional<uint64_t> read_out_of_buffer() const;

  const Port port_;
  const Features features_;
  std::optional<AdapterClock> clock_;
  ProtectionDomain domain_;
  CompletionChannel channel_;
  CompletionQueue cq_;
  ibv_cq_ex* stamped_cq_ = nullptr;  // the same queue
  std::variant<std::unique_ptr<SlotRing>, std::unique_ptr<StridingRing>> ring_;

  std::array<Received, kBurst> burst_;
  std::array<Origin, kBurst> origins_;
  bool armed_ = false;
  bool flowing_ = false;
  std::string failure_;

  Backlog backlog_;
  SourceStatus status_;
  std::optional<uint64_t> out_of_buffer_;
  Time counter_read_at_ = 0;
  uint64_t unclaimed_drops_ = 0;
  bool warned_of_overflow_ = false;
};

}  // namespace mcscope::capture::verbs
