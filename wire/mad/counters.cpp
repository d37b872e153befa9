#include "wire/mad/counters.hpp"

namespace mcscope::wire::mad {

std::optional<PortCounters> PortCounters::parse(const Header& header, Bytes mad) {
  const bool is_extended = header.attribute == kExtendedAttribute;
  const size_t size = is_extended ? 176 : 44;
  if (header.management_class != kPerformanceClass || (header.attribute != kAttribute && !is_extended) ||
      mad.size() < kPerformanceData + size)
    return std::nullopt;
  const uint8_t* at = mad.data() + kPerformanceData;
  PortCounters counters{.port = at[1], .extended = is_extended};
  for (size_t index = 0; index < kCounterFields.size(); ++index) {
    const CounterField& field = kCounterFields[index];
    const uint64_t word = be32(at + size_t{field.first_bit} / 32 * 4);
    counters.values[index] = is_extended ? be64(at + field.extended_byte)
                                         : word >> (32 - field.first_bit % 32 - field.bits) & field.most();
  }
  return counters;
}

bool has_extended_errors(const Header& header, Bytes mad) {
  // Bit 1 of CapabilityMask2, which stands above five bits of RespTimeValue.
  return header.management_class == kPerformanceClass && header.attribute == kClassPortInfo &&
         mad.size() >= kPerformanceData + 8 && (be32(mad.data() + kPerformanceData + 4) >> 5 & 2) != 0;
}

}  // namespace mcscope::wire::mad
