#pragma once

#include <cstddef>

namespace mcscope {

// Asks for all the cache lines of an object that will soon be used. GCC drops a call of a function that only
// prefetches, so such functions must be inlined.
template <class T>
[[gnu::always_inline]] inline void prefetch_whole(const T& object) {
  constexpr size_t kLine = 64;
  const auto* bytes = reinterpret_cast<const char*>(&object);
  for (size_t at = 0; at < sizeof object; at += kLine) __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + sizeof object - 1);
}

}  // namespace mcscope
