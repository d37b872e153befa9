#include "analyzer/digest/payload_checks.hpp"

namespace mcscope::analyzer {

// One finished checksum in 65,535 looks unfinished, and one sum that is lacking costs the log all of them.
// Offloads leave many so, or longer ones.
bool PayloadChecker::has_finished_checksum(const DecodedMessage& message) {
  constexpr uint32_t kConvincing = 32;
  const auto length = static_cast<uint32_t>(message.datagram.length);
  if (std::exchange(cut_length_, length) != length) finished_ = 0;
  if (!message.checksum.is_finished(length))
    return std::exchange(finished_, 0) == kConvincing && message.checksum.field != 0;
  finished_ = std::min(finished_ + 1, kConvincing);
  return true;
}

PayloadChecker::Checks PayloadChecker::checks_of(const DecodedMessage& message, size_t held) {
  const wire::feeds::Datagram& datagram = message.datagram;
  Checks checks;
  if (datagram.whole()) {
    checks = {wire::ones_sum(datagram.held), Arrival::kSummed};
  } else if (has_finished_checksum(message)) {
    checks = {message.checksum.payload_sum(datagram.length), Arrival::kSummed};
  }
  if (datagram.held.size() < held) return checks;  // a headers-only file has just the fingerprint
  checks.flags |= Arrival::kHasWordBits;
  // Each bit covers the words before it too, so that a counter in one word changes all the later bits.
  uint32_t hash = 0;
  for (size_t at = wire::Fingerprint::kHeadBytes, bit = 16; at + 4 <= held && bit < 32; at += 4, ++bit) {
    hash = (hash ^ hash >> 15 ^ be32(&datagram.held[at])) * 0x9e3779b1U;
    checks.number |= hash >> 31 << bit;
  }
  return checks;
}

}  // namespace mcscope::analyzer
