#pragma once

#include <cstddef>
#include <cstdint>

namespace mcscope {

constexpr size_t kCacheLine = 64;

// Asks for all the cache lines of an object that will soon be used. GCC drops a call of a function that only
// prefetches, so such functions must be inlined.
template <class T>
[[gnu::always_inline]] inline void prefetch_whole(const T& object) {
  const auto* bytes = reinterpret_cast<const char*>(&object);
  for (size_t at = 0; at < sizeof object; at += kCacheLine) __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + sizeof object - 1);
}

// For a walk through an array. It may reach past the array's end, which a prefetch may do.
template <class T>
[[gnu::always_inline]] inline void prefetch_next_line(const T& element) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(&element) + kCacheLine));
}

}  // namespace mcscope
