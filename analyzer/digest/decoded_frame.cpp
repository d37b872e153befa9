#include "analyzer/digest/decoded_frame.hpp"

#include "wire/fingerprint.hpp"
#include "wire/icrc.hpp"

namespace mcscope::analyzer {

wire::Icrc icrc_of(wire::Transport transport, Bytes icrc_span) {
  const wire::Icrc icrc = icrc_span.empty() ? wire::Icrc::unchecked : wire::check_icrc(transport, icrc_span);
  // Zeros are what a tool leaves when it does not compute one.
  return icrc == wire::Icrc::bad && load<uint32_t>(&icrc_span.back() - 3) == 0 ? wire::Icrc::unchecked : icrc;
}

wire::PayloadSummary summary_of(const wire::Packet& packet,
                                const std::optional<wire::PayloadSummary>& recorded) {
  if (recorded) return *recorded;
  // An adapter may fill in the ICRC after the capture has had its copy.
  return {wire::fingerprint_of(packet.payload),
          icrc_of(packet.transport, packet.direction == wire::Direction::out ? Bytes() : packet.icrc_span)};
}

DecodedMessage message_of(const wire::Packet& packet, const std::optional<wire::PayloadSummary>& recorded) {
  return {wire::feeds::datagram_of(packet), packet.psn, static_cast<uint16_t>(packet.ip_id),
          packet.kind == wire::Kind::udp_multicast ? wire::UdpChecksum::of(packet) : wire::UdpChecksum{},
          summary_of(packet, recorded)};
}

wire::Icrc check_udp_checksum(const DecodedMessage& message) {
  const wire::feeds::Datagram& datagram = message.datagram;
  if (message.checksum.field == 0 || !datagram.whole()) return wire::Icrc::unchecked;
  if (wire::ones_sum(datagram.held) == message.checksum.payload_sum(datagram.length)) return wire::Icrc::good;
  return message.checksum.is_finished(datagram.length) ? wire::Icrc::bad : wire::Icrc::unchecked;
}

}  // namespace mcscope::analyzer
