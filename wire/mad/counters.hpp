// Performance management's port counters.
#pragma once

#include "wire/mad/mad.hpp"

namespace mcscope::wire::mad {

// The counters that tell of loss and pushback. They stop at their maximum.
struct PortCounters {
  static constexpr uint16_t kAttribute = 0x12;
  static constexpr uint8_t kAllPorts = 0xff;

  uint8_t port = 0;
  uint32_t receive_errors = 0;
  uint32_t transmit_discards = 0;
  uint32_t buffer_overruns = 0;
  uint32_t transmit_wait = 0;

  // Nothing for another attribute, or one that is cut.
  static std::optional<PortCounters> parse(const Header& header, Bytes mad);
};

}  // namespace mcscope::wire::mad
