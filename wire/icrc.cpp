#include "wire/icrc.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace mcscope::wire {
namespace {

// Switches and routers may rewrite some header bits; the CRC counts those as ones.
constexpr size_t kMaskSize = 96;
using Mask = std::array<uint8_t, kMaskSize>;
constexpr size_t kLrhSize = 8;

// `at` is where the GRH or IPv6 header starts, `bth` the base transport header.
constexpr Mask wide_mask(size_t at, size_t bth, bool udp) {
  Mask mask{};
  mask[at] = 0x0f;
  mask[at + 1] = mask[at + 2] = mask[at + 3] = mask[at + 7] = 0xff;
  if (udp) mask[bth - 2] = mask[bth - 1] = 0xff;
  mask[bth + 4] = 0xff;
  return mask;
}

constexpr Mask ipv4_mask(size_t header) {
  Mask mask{};
  mask[1] = mask[8] = mask[10] = mask[11] = mask[header + 6] = mask[header + 7] = mask[header + 12] = 0xff;
  return mask;
}

constexpr Mask local_mask() {
  Mask mask{};
  mask[0] = 0xf0;
  mask[kLrhSize + 4] = 0xff;
  return mask;
}

constexpr Mask kGlobal = wide_mask(0, 40, false);
constexpr Mask kIpv6 = wide_mask(0, 48, true);
constexpr Mask kLocal = local_mask();
constexpr auto kIpv4 = [] {
  std::array<Mask, 16> masks{};
  for (size_t words = 0; words < masks.size(); ++words) masks[words] = ipv4_mask(words * 4);
  return masks;
}();

// The CRC's state after nothing, and after the eight bytes of ones that stand for the LRH of a routable
// packet.
constexpr uint32_t kStartState = 0xffffffff;
constexpr uint32_t kStateAfterLrh = 0xdebb20e3;

struct Coverage {
  Bytes bytes;
  const Mask& mask;
  uint32_t state;
};

Coverage coverage_of(Transport transport, Bytes span) {
  if (transport == Transport::roce_v1) return {span, kGlobal, kStateAfterLrh};
  if (transport == Transport::roce_v2)
    return {span, span[0] >> 4 == 4 ? kIpv4[span[0] & 0xf] : kIpv6, kStateAfterLrh};
  if ((span[1] & 3) == 3) return {span.subspan(kLrhSize), kGlobal, kStateAfterLrh};
  return {span, kLocal, kStartState};
}

uint32_t portable_crc(const Coverage& covered) {
  Mask head{};
  const size_t size = std::min(covered.bytes.size(), kMaskSize);
  for (size_t i = 0; i < size; ++i) head[i] = covered.bytes[i] | covered.mask[i];
  const uLong crc = crc32_z(~covered.state, head.data(), size);
  return static_cast<uint32_t>(crc32_z(crc, covered.bytes.data() + size, covered.bytes.size() - size));
}

#if defined(__x86_64__)
// Folds the packet, ICRC included, by carry-less multiplication: a good one leaves no remainder.
// That stays true when zeros are appended, which spares a slow path for the last bytes.
__attribute__((target("pclmul,sse4.1"))) bool folds_to_zero(const Coverage& covered) {
  const uint8_t* data = covered.bytes.data();
  const size_t size = covered.bytes.size();
  const auto block = [](const uint8_t* at) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at)); };
  const __m128i by_128 = _mm_set_epi64x(0x0ccaa009e, 0x1751997d0);

  __m128i sum = _mm_xor_si128(_mm_or_si128(block(data), block(covered.mask.data())),
                              _mm_cvtsi32_si128(static_cast<int>(covered.state)));
  size_t at = 16;
  for (; at + 16 < size; at += 16) {
    __m128i next = block(data + at);
    if (at < kMaskSize) next = _mm_or_si128(next, block(covered.mask.data() + at));
    sum = _mm_clmulepi64_si128(sum, by_128, 0x00) ^ _mm_clmulepi64_si128(sum, by_128, 0x11) ^ next;
  }
  static constexpr std::array<uint8_t, 32> kShiftDown = {
      0,   1,   2,   3,   4,   5,   6,   7,   8,   9,   10,  11,  12,  13,  14,  15,
      255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
  __m128i last = block(data + size - 16) ^ _mm_set_epi32(-1, 0, 0, 0);
  last = _mm_shuffle_epi8(last, block(kShiftDown.data() + (at + 16 - size)));
  if (at < kMaskSize) last = _mm_or_si128(last, block(covered.mask.data() + at));
  sum = _mm_clmulepi64_si128(sum, by_128, 0x00) ^ _mm_clmulepi64_si128(sum, by_128, 0x11) ^ last;

  const __m128i low_32 = _mm_set_epi32(0, 0, 0, -1);
  sum = _mm_clmulepi64_si128(sum, by_128, 0x10) ^ _mm_srli_si128(sum, 8);
  sum = _mm_clmulepi64_si128(sum & low_32, _mm_set_epi64x(0, 0x163cd6124), 0x00) ^ _mm_srli_si128(sum, 4);
  const __m128i barrett = _mm_set_epi64x(0x1f7011641, 0x1db710641);
  const __m128i quotient = _mm_clmulepi64_si128(sum & low_32, barrett, 0x10) & low_32;
  return _mm_extract_epi32(_mm_clmulepi64_si128(quotient, barrett, 0x00) ^ sum, 1) == 0;
}

const bool kCanFold = __builtin_cpu_supports("pclmul") && __builtin_cpu_supports("sse4.1");
#endif

}  // namespace

uint32_t compute_icrc(Transport transport, Bytes covered) {
  return portable_crc(coverage_of(transport, covered));
}

Icrc check_icrc(const Packet& packet) {
  const Bytes span = packet.icrc_span;
  if (span.empty()) return Icrc::unchecked;
#if defined(__x86_64__)
  if (kCanFold && span.size() % 4 == 0) {
    return folds_to_zero(coverage_of(packet.transport, span)) ? Icrc::good : Icrc::bad;
  }
#endif
  const size_t covered = span.size() - 4;
  return compute_icrc(packet.transport, span.first(covered)) == load<uint32_t>(&span[covered]) ? Icrc::good
                                                                                               : Icrc::bad;
}

}  // namespace mcscope::wire
