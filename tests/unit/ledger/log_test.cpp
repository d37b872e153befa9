// Logs must give back exactly what went in, also from the temporary file and after packing.
#include <gtest/gtest.h>

#include <random>

#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {
namespace {

TEST(Packing, AnyColumnsComeBackAsTheyWere) {
  std::mt19937_64 random(1);
  int packed_cases = 0;
  for (int round = 0; round < 500; ++round) {
    const uint64_t changing = random() & (round % 2 == 0 ? random() : ~uint64_t{0});
    Buffer records((1 + random() % 100) * kPackedRecordSize);
    for (size_t at = 0; at < records.size(); ++at) {
      const bool fresh = at < kPackedRecordSize || (changing >> at % kPackedRecordSize & 1) != 0;
      records[at] = fresh ? static_cast<uint8_t>(random()) : records[at - kPackedRecordSize];
    }
    Buffer packed(records.size() + kPackingSlack);
    const size_t size = pack_records(records, packed.data());
    if (size == 0) continue;
    ++packed_cases;
    ASSERT_LT(size, records.size());
    const Buffer stored(packed.begin(), packed.begin() + static_cast<ptrdiff_t>(size + kPackingSlack));
    Buffer unpacked(records.size());
    unpack_records(stored.data(), unpacked);
    ASSERT_EQ(unpacked, records) << round;
  }
  if (packed_cases == 0) GTEST_SKIP() << "this processor does not pack";
}

TEST(ArrivalLog, ComesBackFromTheTemporaryFile) {
  constexpr uint32_t kMoreThanStaysInMemory = 400'000;
  const auto arrival_at = [](uint32_t index) {
    const uint32_t noise = index * 0x9e3779b9;
    const bool late = index % 1000 == 0;
    return Arrival{.time = Time{index} * 2000 - (late ? kSecond : noise % 1000),
                   .frame_low = 3 * index,
                   .number = (0xfa0000 + index - (late ? 500 : 0)) & 0xffffff,
                   .body = noise,
                   .length = static_cast<uint16_t>(index > 350'000 ? noise >> 8 : 64),
                   .ip_id = static_cast<uint16_t>(index)};
  };
  Spool spool;
  ArrivalLog log(spool);
  log.marking_index({}, 0, {});
  for (uint32_t index = 0; index < kMoreThanStaysInMemory; ++index) log.add(arrival_at(index));
  ArrivalReader reader(log);
  using Raw = std::array<uint8_t, sizeof(Arrival)>;
  for (uint32_t index = 0; index < kMoreThanStaysInMemory; ++index)
    ASSERT_EQ(std::bit_cast<Raw>(reader[index]), std::bit_cast<Raw>(arrival_at(index))) << index;
}

}  // namespace
}  // namespace mcscope::analyzer
