// More of a datagram's digest than its fingerprint, for streams whose datagrams start alike.
#pragma once

#include "analyzer/digest/arrival.hpp"
#include "analyzer/digest/decoded_frame.hpp"

namespace mcscope::analyzer {

// One for each stream without numbers.
class PayloadChecker {
 public:
  // Fills the arrival's `number`, while heads repeat. Most feeds' never do, and pay almost nothing.
  void add_checks(Arrival& arrival, const DecodedMessage& message) {
    constexpr int kPerRepeat = 16;
    const bool repeated = std::exchange(heads_[arrival.head % heads_.size()], arrival.head) == arrival.head;
    need_ = std::clamp(need_ + (repeated ? kPerRepeat : -1), 0, 64 * kPerRepeat);
    if (need_ <= 2 * kPerRepeat) return;
    const Checks checks = checks_of(message, arrival.held);
    arrival.number = checks.number;
    arrival.flags |= checks.flags;
  }

 private:
  struct Checks {
    uint32_t number = 0;
    uint8_t flags = 0;
  };
  Checks checks_of(const DecodedMessage& message, size_t held);
  bool has_finished_checksum(const DecodedMessage& message);

  std::array<uint16_t, 16> heads_{};
  uint32_t cut_length_ = 0;
  uint32_t finished_ = 0;  // how many in a row of that length had a finished checksum
  int need_ = 64;          // a new stream is not yet known to do without
};

}  // namespace mcscope::analyzer
