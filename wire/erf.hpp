// Native InfiniBand is stored as ERF, because Wireshark decodes it only there.
#pragma once

#include <algorithm>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace mcscope::wire {

constexpr uint32_t kErfHeaderSize = 16;

// The header before `held` bytes of a packet, from its LRH on.
inline void put_erf_header(uint8_t* at, Time time, size_t held, size_t wire_length) {
  constexpr uint8_t kInfiniband = 21;
  constexpr uint8_t kVaryingLength = 4;
  const auto length = [](size_t size) { return static_cast<uint16_t>(std::min<size_t>(size, UINT16_MAX)); };
  store(at, static_cast<uint32_t>((time % kSecond << 32) / kSecond));
  store(at + 4, static_cast<uint32_t>(time / kSecond));
  at[8] = kInfiniband;
  at[9] = kVaryingLength;
  put_be16(at + 10, length(kErfHeaderSize + held));
  put_be16(at + 12, 0);
  put_be16(at + 14, length(wire_length));
}

}  // namespace mcscope::wire
