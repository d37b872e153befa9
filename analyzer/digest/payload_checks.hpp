// More of a datagram's digest than its fingerprint, for streams whose datagrams start alike.
#pragma once

#include "analyzer/digest/arrival.hpp"

namespace mcscope::analyzer {

// One for each stream without numbers.
class PayloadChecker {
 public:
  // Fills the arrival's `number`, while heads repeat. Most feeds' never do, and pay almost nothing.
  void add_checks(Arrival& arrival, const wire::Packet& packet) {
    constexpr int kPerRepeat = 16;
    const bool repeated = std::exchange(heads_[arrival.head % heads_.size()], arrival.head) == arrival.head;
    need_ = std::clamp(need_ + (repeated ? kPerRepeat : -1), 0, 64 * kPerRepeat);
    if (need_ <= 2 * kPerRepeat) return;
    const Checks checks = checks_of(packet, arrival.held);
    arrival.number = checks.number;
    arrival.flags |= checks.flags;
  }

 private:
  struct Checks {
    uint32_t number = 0;
    uint8_t flags = 0;
  };
  static Checks checks_of(const wire::Packet& packet, size_t held);

  std::array<uint16_t, 16> heads_{};
  int need_ = 64;  // a new stream is not yet known to do without
};

}  // namespace mcscope::analyzer
