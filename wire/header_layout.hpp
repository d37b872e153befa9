// Where a multicast frame's headers have the fields that change from one packet of a stream to the next.
#pragma once

#include "wire/packet.hpp"

namespace mcscope::wire {

// Offsets in the frame; 0 for a field that it lacks.
struct HeaderLayout {
  static constexpr size_t kLongest = 96;

  uint8_t size = 0;     // 0 unless it is a whole message, and the headers alone say so
  uint8_t erf_end = 0;  // where an ERF record's packet starts
  uint8_t lrh_length = 0;
  uint8_t ip_length = 0;  // IPv4's total length, or the payload length of IPv6 or the GRH
  uint8_t ip_id = 0;      // of IPv4
  uint8_t udp = 0;
  uint8_t bth = 0;
  uint8_t icrc_start = 0;

  bool operator==(const HeaderLayout&) const = default;
};

Packet decode(const Frame& frame, HeaderLayout& layout);

}  // namespace mcscope::wire
