// The fingerprint by which copies of a payload are recognised. Files store it, so it never changes.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "wire/frame.hpp"

namespace mcscope::wire {

// `held` is the start of the payload, without padding or ICRC.
inline Fingerprint fingerprint_of(Bytes held) {
  const size_t size = std::min(held.size(), Fingerprint::kBodyBytes);
  return {.body = static_cast<uint32_t>(XXH3_64bits(held.data(), size)),
          .head = static_cast<uint16_t>(XXH3_64bits(held.data(), std::min(size, Fingerprint::kHeadBytes))),
          .held = static_cast<uint8_t>(size)};
}

}  // namespace mcscope::wire
