#include "wire/flow_control.hpp"

#include <gmock/gmock.h>

#include "capture/taps/qos/taps.hpp"
#include "wire/counter_names.hpp"

namespace mcscope {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(Dcbx, ReadsBothDialectsAndSurvivesEveryCut) {
  const Buffer ieee = {0xfe, 6,    0x00, 0x80, 0xc2,       0x0b, 0x88, 0x18,       0xfe, 11,  0x00,
                       0x80, 0xc2, 0x0c, 0,    3 << 5 | 5, 0,    26,   4 << 5 | 3, 0x12, 0xb7};
  const wire::Dcbx dcbx = wire::decode_dcbx(ieee);
  EXPECT_EQ(dcbx.pfc, 0x18);
  EXPECT_TRUE(dcbx.willing);
  EXPECT_THAT(dcbx.dscp_priorities, ElementsAre(Pair(26, 3)));
  for (size_t size = 0; size < ieee.size(); ++size) {
    const Buffer cut(ieee.begin(), ieee.begin() + static_cast<ptrdiff_t>(size));
    EXPECT_EQ(wire::decode_dcbx(cut).pfc.has_value(), size >= 8);
  }
  EXPECT_EQ(wire::decode_dcbx(Buffer{0xfe, 12, 0x00, 0x1b, 0x21, 2, 3 << 1, 6, 0, 0, 0x80, 0, 0x08, 8}).pfc,
            0x08);
}

TEST(Pause, OnlyTheAddressedPrioritiesCount) {
  Buffer control(20, 0xff);
  put_be32(control.data(), 0x0101'0008);
  const auto quanta = wire::decode_pause(control).value_or(wire::PauseFrame{}).quanta;
  EXPECT_EQ(quanta[3], 0xffff);
  EXPECT_FALSE(quanta[2]);
  EXPECT_FALSE(wire::decode_pause(Bytes(control).first(19)));
}

TEST(Counters, NamesGiveThePriority) {
  EXPECT_EQ(wire::meaning_of_counter("rx_prio3_discards").value_or(wire::CounterMeaning{}).priority, 3);
  EXPECT_FALSE(wire::meaning_of_counter("rx_prio9_discards"));
  EXPECT_FALSE(wire::meaning_of_counter("rx_prio3_bytes"));
}

TEST(Counters, Mlx4NamesItsPausesWithAndWithoutAPriority) {
  using enum wire::CounterMeaning::Kind;
  using enum wire::Direction;
  const auto meaning = [](const char* name) {
    const wire::CounterMeaning known = wire::meaning_of_counter(name).value_or(wire::CounterMeaning{});
    return std::tuple(known.kind, known.direction, known.priority.value_or(8));
  };
  EXPECT_EQ(meaning("rx_pause"), std::tuple(pause_frames, in, 8));
  EXPECT_EQ(meaning("tx_pause"), std::tuple(pause_frames, out, 8));
  EXPECT_EQ(meaning("rx_pause_duration"), std::tuple(pause_microseconds, in, 8));
  EXPECT_EQ(meaning("tx_pause_duration"), std::tuple(pause_microseconds, out, 8));
  EXPECT_EQ(meaning("rx_pause_duration_prio_3"), std::tuple(pause_microseconds, in, 3));
  EXPECT_EQ(meaning("tx_pause_duration_prio_7"), std::tuple(pause_microseconds, out, 7));
  EXPECT_FALSE(wire::meaning_of_counter("tx_pause_transition"));
}

TEST(Counters, AResetIsNoRise) {
  capture::CounterHistory history("eth0");
  EXPECT_EQ(history.update(kSecond, {{"rx_discards_phy", 50}, {"rx_bytes", 1}}, false).size(), 1);
  EXPECT_TRUE(history.update(2 * kSecond, {{"rx_discards_phy", 50}}, false).empty());
  const wire::NetdevCounter risen = history.update(3 * kSecond, {{"rx_discards_phy", 57}}, false).at(0);
  EXPECT_EQ(std::pair(risen.rise, risen.age), std::pair(uint64_t{7}, kSecond));
  EXPECT_EQ(history.update(4 * kSecond, {{"rx_discards_phy", 2}}, false).at(0).rise, 0);
}

}  // namespace
}  // namespace mcscope
