#include "capture/taps/host/taps.hpp"
#include "tests/unit/host_taps/sysfs_tree.hpp"
#include "wire/events/host.hpp"

namespace mcscope::capture {
namespace {

class CountersTapTest : public testing::Test, Recorder {
 protected:
  std::unique_ptr<Tap> open() {
    return open_counters_tap_in(sysfs.root, {.device = "mlx5_0", .port = 1}, *this);
  }

  uint64_t rise(const std::string& name, uint64_t from, uint64_t to) {
    sysfs.write("hw_counters/" + name, std::to_string(from));
    const auto tap = open();
    tap->record_state();
    sysfs.write("hw_counters/" + name, std::to_string(to));
    tap->poll();
    return rises.at(name);
  }

  SysfsTree sysfs;
  std::map<std::string, uint64_t> rises;

 private:
  void record_frame(Time /*time*/, Bytes frame) override {
    const auto event = wire::Event::parse(frame.subspan(14));
    if (const auto counter = event ? event->as<wire::RdmaCounter>() : std::nullopt)
      rises[counter->name] = counter->rise;
  }
  void record_mad(const TappedMad& /*mad*/) override {}
};

TEST_F(CountersTapTest, OutOfBufferWrapsAt32Bits) {
  EXPECT_EQ(rise("out_of_buffer", 5, 12), 7);
  EXPECT_EQ(rise("out_of_buffer", UINT32_MAX - 5, 4), 10);
}

TEST_F(CountersTapTest, AResetIsNoRise) {
  EXPECT_EQ(rise("out_of_buffer", 70'000, 4), 0);
  EXPECT_EQ(rise("out_of_buffer", uint64_t{1} << 40, 4), 0);
  EXPECT_EQ(rise("rcvd_pkts", UINT32_MAX - 5, 4), 0);
}

TEST_F(CountersTapTest, TheFirmwareIsAskedOnlyForCountersThatTellOfLoss) {
  for (const char* file :
       {"counters/port_rcv_data", "counters/port_xmit_discards", "counters/port_xmit_wait",
        "counters/unicast_rcv_packets", "hw_counters/lifespan", "hw_counters/out_of_buffer"})
    sysfs.write(file, "3\n");
  open()->record_state();
  using testing::Key;
  EXPECT_THAT(rises,
              testing::ElementsAre(Key("out_of_buffer"), Key("port_xmit_discards"), Key("port_xmit_wait")));
}

TEST_F(CountersTapTest, MissingOrUnreadableCountersAreAFailure) {
  EXPECT_THAT([&] { open(); }, Refuses("no counters of mlx5_0"));
  sysfs.write("counters/port_xmit_discards", "N/A (no PMA)\n");
  EXPECT_THAT([&] { open()->record_state(); }, Refuses("none of the counters"));
}

}  // namespace
}  // namespace mcscope::capture
