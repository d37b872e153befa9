// Performance management's port counters.
#pragma once

#include "wire/mad/mad.hpp"

namespace mcscope::wire::mad {

// PortCounters or PortCountersExtended; each has only some of them. The short ones stop at their maximum.
struct PortCounters {
  static constexpr uint16_t kAttribute = 0x12;
  static constexpr uint16_t kExtendedAttribute = 0x1d;
  static constexpr uint8_t kAllPorts = 0xff;

  uint8_t port = 0;
  bool extended = false;
  std::optional<uint64_t> symbol_errors;
  std::optional<uint64_t> link_downed;
  std::optional<uint64_t> receive_errors;
  std::optional<uint64_t> switch_relay_errors;
  std::optional<uint64_t> transmit_discards;
  std::optional<uint64_t> transmit_constraint_errors;
  std::optional<uint64_t> receive_constraint_errors;
  std::optional<uint64_t> buffer_overruns;
  std::optional<uint64_t> vl15_dropped;
  std::optional<uint64_t> transmit_wait;
  uint64_t transmit_words = 0;  // of four bytes
  uint64_t receive_words = 0;
  uint64_t transmit_packets = 0;
  uint64_t receive_packets = 0;
  std::optional<uint64_t> multicast_transmit_packets;
  std::optional<uint64_t> multicast_receive_packets;

  // Nothing for another attribute, or one that is cut.
  static std::optional<PortCounters> parse(const Header& header, Bytes mad);
};

}  // namespace mcscope::wire::mad
