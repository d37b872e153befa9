#include "analyzer/digest/packing.hpp"

#include <array>
#include <bit>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace mcscope::analyzer {

#if defined(__x86_64__)
namespace {

struct Halves {
  __m128i wide;
  __m128i narrow;
};

struct PackedHead {
  Halves first;
  Halves first_step;
  uint16_t wide_columns;  // a bit for each byte that is stored
  uint16_t narrow_columns;
};

// Keeps a small step backwards out of the upper byte.
__m128i narrow_bias() { return _mm_set1_epi16(0x80); }

Halves step_to(const uint8_t* record) {
  const auto before = load<Halves>(record - kPackedRecordSize);
  const auto after = load<Halves>(record);
  return {_mm_sub_epi64(after.wide, before.wide),
          _mm_add_epi16(_mm_sub_epi16(after.narrow, before.narrow), narrow_bias())};
}

uint16_t columns_in(__m128i changes) {
  return static_cast<uint16_t>(~_mm_movemask_epi8(_mm_cmpeq_epi8(changes, _mm_setzero_si128())));
}

struct Shuffles {
  explicit Shuffles(uint16_t columns) : width(std::popcount(columns)) {
    std::array<int8_t, 16> from{};
    std::array<int8_t, 16> to{};
    to.fill(-1);  // gives a zero
    for (int8_t column = 0, stored = 0; column < 16; ++column) {
      if ((columns >> column & 1) == 0) continue;
      from[stored] = column;
      to[column] = stored++;
    }
    gather = std::bit_cast<__m128i>(from);
    spread = std::bit_cast<__m128i>(to);
  }

  size_t width;
  __m128i gather;
  __m128i spread;
};

[[gnu::target("ssse3")]] size_t pack_columns(Bytes records, uint8_t* packed) {
  const uint8_t* const second = records.data() + kPackedRecordSize;
  const uint8_t* const end = records.data() + records.size();
  const Halves usual = step_to(second);
  Halves changes{};
  for (const uint8_t* record = second; record != end; record += kPackedRecordSize) {
    const Halves step = step_to(record);
    changes = {changes.wide | (step.wide ^ usual.wide), changes.narrow | (step.narrow ^ usual.narrow)};
  }
  const PackedHead head{load<Halves>(records.data()), usual, columns_in(changes.wide),
                        columns_in(changes.narrow)};
  const Shuffles wide(head.wide_columns);
  const Shuffles narrow(head.narrow_columns);
  const size_t size = sizeof head + (records.size() / kPackedRecordSize - 1) * (wide.width + narrow.width);
  if (size >= records.size()) return 0;

  store(packed, head);
  packed += sizeof head;
  for (const uint8_t* record = second; record != end; record += kPackedRecordSize) {
    const Halves step = step_to(record);
    store(packed, _mm_shuffle_epi8(step.wide ^ usual.wide, wide.gather));
    store(packed + wide.width, _mm_shuffle_epi8(step.narrow ^ usual.narrow, narrow.gather));
    packed += wide.width + narrow.width;
  }
  return size;
}

[[gnu::target("ssse3")]] void unpack_columns(const uint8_t* packed, std::span<uint8_t> records) {
  const auto head = load<PackedHead>(packed);
  packed += sizeof head;
  const Shuffles wide(head.wide_columns);
  const Shuffles narrow(head.narrow_columns);
  Halves record = head.first;
  store(records.data(), record);
  for (size_t at = kPackedRecordSize; at < records.size(); at += kPackedRecordSize) {
    const Halves step{
        _mm_shuffle_epi8(load<__m128i>(packed), wide.spread) ^ head.first_step.wide,
        _mm_shuffle_epi8(load<__m128i>(packed + wide.width), narrow.spread) ^ head.first_step.narrow};
    record = {_mm_add_epi64(record.wide, step.wide),
              _mm_add_epi16(record.narrow, _mm_sub_epi16(step.narrow, narrow_bias()))};
    store(&records[at], record.wide);
    store(&records[at + sizeof record.wide], record.narrow);
    packed += wide.width + narrow.width;
  }
}

}  // namespace

size_t pack_records(Bytes records, uint8_t* packed) {
  const bool can = records.size() > kPackedRecordSize && __builtin_cpu_supports("ssse3");
  return can ? pack_columns(records, packed) : 0;
}

void unpack_records(const uint8_t* packed, std::span<uint8_t> records) { unpack_columns(packed, records); }
#else
size_t pack_records(Bytes /*records*/, uint8_t* /*packed*/) { return 0; }
void unpack_records(const uint8_t* /*packed*/, std::span<uint8_t> /*records*/) {}
#endif

}  // namespace mcscope::analyzer
