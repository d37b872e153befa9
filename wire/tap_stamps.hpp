// The times that tap aggregators write into the frames that they pass on.
#pragma once

#include <memory>

#include "wire/packet.hpp"

namespace mcscope::wire {

// Of Arista's header, which follows its EtherType and of which `header` holds 4 bytes; 0 if it is no
// timestamp.
inline size_t arista_header_size(const uint8_t* header) {
  if (be16(header) != 1 || header[2] > 1) return 0;
  return header[3] >> 4 == 1 ? 12 : header[3] >> 4 == 2 ? 10 : 0;
}

struct TapStamp {
  struct Port {
    uint16_t device = 0;
    uint8_t number = 0;
    auto operator<=>(const Port&) const = default;
  };

  Time time = 0;
  std::optional<Port> port;  // where the tap saw the frame
};

// A quick test that most frames without a stamp fail.
inline bool may_have_tap_stamp(const Frame& frame, Bytes payload) {
  constexpr ptrdiff_t kLeastTrailer = 16;
  const Bytes bytes = frame.bytes;
  if (frame.link != LinkType::ethernet || bytes.size() < 32) return false;
  return be16(&bytes[12]) == ethertype::kArista ||
         (!payload.empty() && std::to_address(bytes.end()) - std::to_address(payload.end()) >= kLeastTrailer);
}

// From an Arista header or a Metamako trailer. A trailer has no mark to know it by: its time must be near the
// frame's with the `offset` that earlier trailers had, or else the frame's original FCS must be right.
std::optional<TapStamp> tap_stamp(const Frame& frame, std::optional<Duration> offset);

}  // namespace mcscope::wire
