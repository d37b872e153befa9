#include "wire/chatter.hpp"

#include <algorithm>
#include <array>

namespace mcscope::wire {

bool is_chatter(const Gid& group) {
  if (!group.is_ipv4()) {
    const uint32_t id = group.ipv4();
    const bool ssdp_or_dhcp = group.guid() >> 32 == 0 && (id == 0xc || id == 0xfb || id == 0x10003);
    return (group.bytes[1] & 0xf) <= 2 || ssdp_or_dhcp;
  }
  const uint32_t address = group.ipv4();
  constexpr std::array<uint32_t, 9> kDiscovery = {
      0xeffffffa, 0xeffffffd, 0xe0000116, 0xe0000123,  // SSDP, SLP
      0xe0000127, 0xe0000128,                          // rendezvous points
      0xe0000101, 0xe0000181,                          // NTP, PTP
      0xe0027ffe,                                      // SAP
  };
  return address >> 8 == 0xe00000 ||
         std::find(kDiscovery.begin(), kDiscovery.end(), address) != kDiscovery.end();
}

}  // namespace mcscope::wire
