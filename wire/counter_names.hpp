// What drivers' counters mean, by their names in ethtool's statistics and in an RDMA port's sysfs folders.
#pragma once

#include <string_view>

#include "wire/frame.hpp"

namespace mcscope::wire {

struct CounterMeaning {
  enum class Kind : uint8_t {
    port_discard,  // packets for which the port had no buffer, or that it could not send
    ring_discard,  // the same at the kernel's receive ring, which RDMA traffic does not pass
    link_error,    // packets that arrived damaged
    pause_frames,
    pause_microseconds,
    stall_events,  // the adapter's own pause storm watchdog
    cnp,
    xmit_wait,
  };

  Kind kind = Kind::port_discard;
  Direction direction = Direction::in;
  std::optional<uint8_t> priority;
};

// Nothing for a counter that says nothing about loss or flow control.
std::optional<CounterMeaning> meaning_of_counter(std::string_view name);

}  // namespace mcscope::wire
