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

[[gnu::always_inline]] inline Coverage coverage_of(Transport transport, Bytes span) {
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
// ISA-L and libdeflate need a masked copy, and take up to three times as long: tests/bench/icrc.

// Read with bit i as y^i, a good packet, ICRC included, is a multiple of this polynomial. That stays true
// when zeros are appended, which spares a slow path for the last bytes.
constexpr int64_t kPolynomial = 0x1db710641;

// The factor that moves a word `bits` further into the packet and keeps its remainder.
consteval int64_t onward(int bits) {
  int64_t factor = 1;
  for (; bits > 0; --bits) factor = ((factor & 1) != 0 ? factor ^ kPolynomial : factor) >> 1;
  return factor;
}

// Modulo y^64.
consteval int64_t inverse_of_polynomial() {
  uint64_t inverse = 0;
  uint64_t rest = 1;
  for (int bit = 0; bit < 64; ++bit) {
    if ((rest >> bit & 1) == 0) continue;
    inverse |= uint64_t{1} << bit;
    rest ^= uint64_t{kPolynomial} << bit;
  }
  return static_cast<int64_t>(inverse);
}

[[gnu::target("avx2,pclmul")]] __m128i sum_of_products(__m128i words, __m128i factors) {
  return _mm_clmulepi64_si128(words, factors, 0x00) ^ _mm_clmulepi64_si128(words, factors, 0x11);
}

template <Crc kHow>
[[gnu::target("avx2,pclmul,vpclmulqdq")]] __m256i sums_of_products(__m256i words, __m256i factors) {
  if constexpr (kHow == Crc::vpclmul) {
    return _mm256_clmulepi64_epi128(words, factors, 0x00) ^ _mm256_clmulepi64_epi128(words, factors, 0x11);
  }
  return _mm256_set_m128i(
      sum_of_products(_mm256_extracti128_si256(words, 1), _mm256_extracti128_si256(factors, 1)),
      sum_of_products(_mm256_castsi256_si128(words), _mm256_castsi256_si128(factors)));
}

// Folds the packet, of whole words, into 32 bytes by carry-less multiplication.
template <Crc kHow>
[[gnu::target("avx2,pclmul,vpclmulqdq")]] bool leaves_no_remainder(Transport transport, Bytes span) {
  const Coverage covered = coverage_of(transport, span);
  constexpr size_t kBlock = sizeof(__m256i);
  const auto* block = reinterpret_cast<const __m256i*>(covered.bytes.data());
  const auto* mask = reinterpret_cast<const __m256i*>(covered.mask.data());
  const size_t last = (covered.bytes.size() - 1) / kBlock;
  const __m256i by_a_block = _mm256_setr_epi64x(onward(256), onward(192), onward(256), onward(192));

  __m256i sum = _mm256_setr_epi32(static_cast<int>(covered.state), 0, 0, 0, 0, 0, 0, 0);
  for (size_t at = 0; at < last; ++at) {
    __m256i next = _mm256_loadu_si256(block + at);
    if (at < kMaskSize / kBlock) next |= _mm256_loadu_si256(mask + at);
    sum = sums_of_products<kHow>(sum ^ next, by_a_block);
  }
  const __m256i words = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  const __m256i icrc_word = _mm256_set1_epi32(static_cast<int>((covered.bytes.size() - 1) % kBlock / 4));
  __m256i tail = _mm256_maskload_epi32(reinterpret_cast<const int*>(block + last),
                                       ~_mm256_cmpgt_epi32(words, icrc_word));
  if (last < kMaskSize / kBlock) tail |= _mm256_loadu_si256(mask + last);
  sum ^= tail ^ _mm256_cmpeq_epi32(words, icrc_word);  // the ICRC is stored inverted

  sum = sums_of_products<kHow>(sum, _mm256_setr_epi64x(onward(192), onward(128), onward(64), 1));
  const __m128i folded = _mm256_castsi256_si128(sum) ^ _mm256_extracti128_si256(sum, 1);
  const __m128i division = _mm_set_epi64x(kPolynomial, inverse_of_polynomial());
  const __m128i quotient = _mm_clmulepi64_si128(folded, division, 0x00);
  const __m128i remainder = _mm_clmulepi64_si128(quotient, division, 0x10) ^ folded;
  return _mm_testz_si128(remainder, remainder) != 0;
}
#endif

Crc find_fastest_crc() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("pclmul"))
    return __builtin_cpu_supports("vpclmulqdq") ? Crc::vpclmul : Crc::pclmul;
#endif
  return Crc::portable;
}

[[gnu::noinline]] bool matches_portably(Transport transport, Bytes span) {
  const size_t covered = span.size() - 4;
  return compute_icrc(transport, span.first(covered)) == load<uint32_t>(&span[covered]);
}

bool is_good(Transport transport, Bytes span, [[maybe_unused]] Crc how) {
#if defined(__x86_64__)
  if (span.size() % 4 == 0) {
    if (how == Crc::vpclmul) return leaves_no_remainder<Crc::vpclmul>(transport, span);
    if (how == Crc::pclmul) return leaves_no_remainder<Crc::pclmul>(transport, span);
  }
#endif
  return matches_portably(transport, span);
}

}  // namespace

const Crc kFastestCrc = find_fastest_crc();

uint32_t compute_icrc(Transport transport, Bytes covered) {
  return portable_crc(coverage_of(transport, covered));
}

Icrc check_icrc(Transport transport, Bytes span, Crc how) {
  return is_good(transport, span, how) ? Icrc::good : Icrc::bad;
}

}  // namespace mcscope::wire
