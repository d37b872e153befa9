// The counters of PortCounters that the agent reads in an RDMA port's sysfs folder, under the kernel's names.
#pragma once

#include <algorithm>

#include "wire/mad/counters.hpp"

namespace mcscope::wire::mad {

// They are narrow, and stop at their maximum. False for any other counter.
inline bool is_full_in_sysfs(std::string_view name, uint64_t value) {
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"port_rcv_errors", "PortRcvErrors"},
      {"port_xmit_discards", "PortXmitDiscards"},
      {"excessive_buffer_overrun_errors", "ExcessiveBufferOverrunErrors"}};
  return std::ranges::any_of(kNames, [&](const auto& names) {
    return name == names.first &&
           value == std::ranges::find(kCounterFields, names.second, &CounterField::name)->most();
  });
}

}  // namespace mcscope::wire::mad
