// The Internet checksum. Ones' complement arithmetic is arithmetic modulo kOnes.
#pragma once

#include "wire/packet.hpp"

namespace mcscope::wire {

constexpr uint32_t kOnes = 0xffff;

// Of big-endian words. It is 0 for bytes that hold their own right checksum.
inline uint16_t ones_sum(Bytes bytes) {
  using Pair = uint64_t __attribute__((vector_size(16)));
  Pair sums{};
  size_t at = 0;
  for (; at + sizeof sums <= bytes.size(); at += sizeof sums) {
    const auto words = load<Pair>(&bytes[at]);
    sums += (words & UINT32_MAX) + (words >> 32);
  }
  uint64_t sum = sums[0] + sums[1];
  for (; at + 4 <= bytes.size(); at += 4) sum += load<uint32_t>(&bytes[at]);
  for (; at < bytes.size(); ++at) sum += uint64_t{bytes[at]} << (at % 2 * 8);
  // The sum is the same in either byte order, but for the swap.
  return __builtin_bswap16(static_cast<uint16_t>(sum % kOnes));
}

// A UDP header's checksum, and the sums of what it covers besides the payload and its length.
struct UdpChecksum {
  uint16_t field = 0;  // 0 for none
  uint16_t addresses = 0;
  uint16_t ports = 0;

  static UdpChecksum of(const Packet& packet) {
    return {
        packet.udp_checksum,
        static_cast<uint16_t>((ones_sum(packet.source.bytes) + ones_sum(packet.destination.bytes)) % kOnes),
        static_cast<uint16_t>((packet.source_port + packet.destination_port) % kOnes)};
  }
  // With offload, the field holds the pseudo-header's sum until the adapter finishes it.
  bool is_finished(uint32_t payload_length) const {
    return field != 0 && field % kOnes != pseudo_header(payload_length) % kOnes;
  }
  // What the sender's payload summed to.
  uint16_t payload_sum(uint32_t payload_length) const {
    const uint32_t rest = pseudo_header(payload_length) + ports + payload_length + kHeaderSize + field;
    return static_cast<uint16_t>((kOnes - rest % kOnes) % kOnes);
  }

 private:
  static constexpr uint32_t kProtocol = 17;
  static constexpr uint32_t kHeaderSize = 8;

  uint32_t pseudo_header(uint32_t payload_length) const {
    return addresses + kProtocol + payload_length + kHeaderSize;
  }
};

}  // namespace mcscope::wire
