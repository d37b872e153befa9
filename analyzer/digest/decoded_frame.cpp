#include "analyzer/digest/decoded_frame.hpp"

#include "wire/fingerprint.hpp"
#include "wire/icrc.hpp"

namespace mcscope::analyzer {

wire::PayloadSummary summary_of(const wire::Packet& packet,
                                const std::optional<wire::PayloadSummary>& recorded) {
  if (recorded) return *recorded;
  wire::Icrc icrc = wire::Icrc::unchecked;
  // An adapter may fill in the ICRC after the capture has had its copy.
  if (packet.direction != wire::Direction::out && !packet.icrc_span.empty()) icrc = wire::check_icrc(packet);
  // Zeros are what a tool leaves when it does not compute one.
  if (icrc == wire::Icrc::bad && load<uint32_t>(&packet.icrc_span.back() - 3) == 0)
    icrc = wire::Icrc::unchecked;
  return {wire::fingerprint_of(packet.payload), icrc};
}

wire::Icrc check_udp_checksum(const wire::Packet& packet) {
  if (packet.udp_checksum == 0 || packet.is_fragment() || packet.payload.size() != packet.payload_length)
    return wire::Icrc::unchecked;
  // Ones' complement arithmetic is modulo this. The sum is the same in either byte order, but for the swap.
  constexpr uint64_t kModulus = 0xffff;
  constexpr uint64_t kUdp = 17;
  const auto sum_of = [](Bytes bytes) {
    uint64_t sum = 0;
    size_t at = 0;
    for (; at + 4 <= bytes.size(); at += 4) sum += load<uint32_t>(&bytes[at]);
    for (; at < bytes.size(); ++at) sum += uint64_t{bytes[at]} << (at % 2 * 8);
    return sum << 8;
  };
  const uint64_t length = packet.payload_length + 8;
  const uint64_t pseudo_header =
      sum_of(packet.source.bytes) + sum_of(packet.destination.bytes) + kUdp + length;
  const uint64_t header =
      uint64_t{packet.source_port} + packet.destination_port + length + packet.udp_checksum;
  if ((pseudo_header + header + sum_of(packet.payload)) % kModulus == 0) return wire::Icrc::good;
  // With offload, the field holds the pseudo-header's sum until the adapter finishes it.
  return packet.udp_checksum % kModulus == pseudo_header % kModulus ? wire::Icrc::unchecked : wire::Icrc::bad;
}

[[gnu::flatten]] void decode_into(DecodedFrame& decoded, const wire::Frame& frame, bool checks_udp) {
  const wire::Packet& packet = *new (&decoded.packet) wire::Packet(wire::decode(frame));
  const bool udp = packet.kind == wire::Kind::udp_multicast;
  const bool message = udp || packet.kind == wire::Kind::rdma_multicast ||
                       (packet.kind == wire::Kind::rdma_unicast && packet.is_datagram());
  if (!message || packet.is_fragment()) return;
  decoded.summary = summary_of(packet, frame.summary);
  decoded.stream_hash = stream_of(packet).stable_hash();
  decoded.udp_checksum.reset();
  if (udp && checks_udp) decoded.udp_checksum = check_udp_checksum(packet);
}

}  // namespace mcscope::analyzer
