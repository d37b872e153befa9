// Performance management's port counters.
#pragma once

#include <array>
#include <string_view>

#include "wire/mad/mad.hpp"

namespace mcscope::wire::mad {

constexpr size_t kPerformanceData = 64;  // where the attribute begins
constexpr uint16_t kClassPortInfo = 1;

struct CounterField {
  std::string_view name;  // as the specification and the tools have it
  uint16_t first_bit;     // in PortCounters, where it stops at its maximum
  uint8_t bits;
  uint8_t extended_byte;  // in PortCountersExtended, where it has 64 bits

  uint64_t most() const { return (uint64_t{1} << bits) - 1; }
};

// The counters that tell of loss and pushback.
inline constexpr std::array kCounterFields{CounterField{"SymbolErrorCounter", 32, 16, 72},
                                           CounterField{"LinkErrorRecoveryCounter", 48, 8, 80},
                                           CounterField{"LinkDownedCounter", 56, 8, 88},
                                           CounterField{"PortRcvErrors", 64, 16, 96},
                                           CounterField{"PortXmitDiscards", 112, 16, 120},
                                           CounterField{"PortXmitConstraintErrors", 128, 8, 128},
                                           CounterField{"PortRcvConstraintErrors", 136, 8, 136},
                                           CounterField{"LocalLinkIntegrityErrors", 152, 4, 144},
                                           CounterField{"ExcessiveBufferOverrunErrors", 156, 4, 152},
                                           CounterField{"PortXmitWait", 320, 32, 168}};

struct PortCounters {
  static constexpr uint16_t kAttribute = 0x12;
  static constexpr uint16_t kExtendedAttribute = 0x1d;
  static constexpr uint8_t kAllPorts = 0xff;

  uint8_t port = 0;
  bool extended = false;  // then the values mean something only if has_extended_errors()
  std::array<uint64_t, kCounterFields.size()> values{};

  uint64_t transmit_wait() const { return values.back(); }

  // Nothing for another attribute, or one that is cut.
  static std::optional<PortCounters> parse(const Header& header, Bytes mad);
};

// Whether this is a ClassPortInfo which says that PortCountersExtended holds the error counters too.
bool has_extended_errors(const Header& header, Bytes mad);

}  // namespace mcscope::wire::mad
