#include "analyzer/digest/payload_checks.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

constexpr uint64_t kOnes = 0xffff;  // ones' complement arithmetic is arithmetic modulo this

// Of big-endian words.
uint64_t word_sum(Bytes bytes) {
  uint64_t sum = 0;
  size_t at = 0;
  for (; at + 4 <= bytes.size(); at += 4) sum += be32(&bytes[at]);
  for (; at < bytes.size(); ++at) sum += uint64_t{bytes[at]} << (at % 2 == 0 ? 8 : 0);
  return sum % kOnes;
}

std::optional<uint64_t> payload_sum(const wire::Packet& packet) {
  if (packet.payload.size() == packet.payload_length) return word_sum(packet.payload);
  constexpr uint64_t kUdp = 17;
  const uint64_t length = packet.payload_length + 8;
  const uint64_t pseudo_header =
      word_sum(packet.source.bytes) + word_sum(packet.destination.bytes) + kUdp + length;
  // With checksum offload, the field holds the pseudo-header's sum until the adapter finishes it.
  if (packet.udp_checksum == 0 || packet.udp_checksum % kOnes == pseudo_header % kOnes) return std::nullopt;
  const uint64_t rest =
      pseudo_header + packet.source_port + packet.destination_port + length + packet.udp_checksum;
  return (kOnes - rest % kOnes) % kOnes;
}

}  // namespace

PayloadChecker::Checks PayloadChecker::checks_of(const wire::Packet& packet, size_t held) {
  Checks checks;
  if (const auto sum = payload_sum(packet)) checks = {static_cast<uint32_t>(*sum), Arrival::kSummed};
  if (packet.payload.size() < held) return checks;  // a headers-only file has just the fingerprint
  checks.flags |= Arrival::kHasWordBits;
  // Each bit covers the words before it too, so that a counter in one word changes all the later bits.
  uint32_t hash = 0;
  for (size_t at = wire::Fingerprint::kHeadBytes, bit = 16; at + 4 <= held && bit < 32; at += 4, ++bit) {
    hash = (hash ^ hash >> 15 ^ be32(&packet.payload[at])) * 0x9e3779b1U;
    checks.number |= hash >> 31 << bit;
  }
  return checks;
}

}  // namespace mcscope::analyzer
