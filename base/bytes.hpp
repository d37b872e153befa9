// Unaligned loads and stores of wire integers. Callers check the bounds.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace mcscope {

static_assert(std::endian::native == std::endian::little, "mcscope runs on little-endian hosts");

using Bytes = std::span<const uint8_t>;
using Buffer = std::vector<uint8_t>;

template <class T>
T load(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <class T>
void store(uint8_t* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

inline uint16_t be16(const uint8_t* at) { return __builtin_bswap16(load<uint16_t>(at)); }
inline uint32_t be24(const uint8_t* at) { return uint32_t{at[0]} << 16 | be16(at + 1); }
inline uint32_t be32(const uint8_t* at) { return __builtin_bswap32(load<uint32_t>(at)); }
inline uint64_t be48(const uint8_t* at) { return uint64_t{be16(at)} << 32 | be32(at + 2); }
inline uint64_t be64(const uint8_t* at) { return __builtin_bswap64(load<uint64_t>(at)); }

inline void put_be16(uint8_t* at, uint16_t value) { store(at, __builtin_bswap16(value)); }
inline void put_be32(uint8_t* at, uint32_t value) { store(at, __builtin_bswap32(value)); }
inline void put_be64(uint8_t* at, uint64_t value) { store(at, __builtin_bswap64(value)); }
inline void put_be24(uint8_t* at, uint32_t value) {
  at[0] = static_cast<uint8_t>(value >> 16);
  put_be16(at + 1, static_cast<uint16_t>(value));
}
inline void put_be48(uint8_t* at, uint64_t value) {
  put_be16(at, static_cast<uint16_t>(value >> 32));
  put_be32(at + 2, static_cast<uint32_t>(value));
}

inline void append(Buffer& buffer, Bytes bytes) { buffer.insert(buffer.end(), bytes.begin(), bytes.end()); }

}  // namespace mcscope
