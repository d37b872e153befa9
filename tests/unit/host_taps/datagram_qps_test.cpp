#include "capture/taps/host/rdma/datagram_qps.hpp"

#include <thread>

#include "tests/unit/host_taps/netlink_double.hpp"
#include "tests/unit/host_taps/sysfs_tree.hpp"

namespace mcscope::capture {
namespace {

using Numbers = std::set<uint32_t>;

class DatagramQpsTest : public testing::Test {
 protected:
  static constexpr NetlinkDouble::Qp kConnected{.type = NetlinkDouble::kRc};
  static constexpr NetlinkDouble::Qp kRss{
      .type = NetlinkDouble::kRawPacket, .port = 0, .query_error = ENOSYS};

  Numbers read(const std::optional<Numbers>& announced = Numbers{}) {
    Numbers numbers;
    for (const auto& [qpn, qp] : table.read(announced)) numbers.insert(qpn);
    return numbers;
  }

  // A dump waits for its share of the time. Nothing if the table still cannot be read.
  std::optional<Numbers> read_after_dump(const std::optional<Numbers>& announced) {
    std::optional<Numbers> numbers;
    for (unsigned dumps = kernel.dumps, tries = 0; kernel.dumps == dumps && tries < 30'000; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      try {
        numbers = read(announced);
      } catch (const Error&) {
        numbers.reset();
      }
    }
    return numbers;
  }

  NetlinkDouble kernel;
  DatagramQps table{{"mlx5_0", 3, 1}};
};

TEST_F(DatagramQpsTest, ConnectedQpsAreQueriedOnceWhileOthersComeAndGo) {
  kernel.qps = {{10, kConnected}, {11, {}}, {12, {.port = 2}}};
  EXPECT_EQ(read(), Numbers{11});
  kernel.qps.erase(11);
  kernel.qps[13] = kConnected;
  kernel.qps[14] = {.state = 1};
  kernel.qps[15] = {.port = 2};
  EXPECT_EQ(read(Numbers{14, 15}), Numbers{14});
  kernel.qps[14].state = 6;
  EXPECT_EQ(table.read(Numbers{}).at(14).state, 6);
  kernel.qps[14] = kConnected;
  EXPECT_EQ(read(), Numbers{});
  EXPECT_EQ(read(), Numbers{});
  EXPECT_EQ(kernel.dumps, 1);
  for (const uint32_t qpn : {10, 12, 14, 15}) EXPECT_EQ(kernel.qps[qpn].queries, 1) << qpn;
  EXPECT_EQ(kernel.qps[13].queries, 0);
}

TEST_F(DatagramQpsTest, AQpMayBeAnnouncedBeforeItIsListed) {
  read();
  EXPECT_EQ(read(Numbers{11}), Numbers{});
  kernel.qps[11] = {};
  EXPECT_EQ(read(), Numbers{11});
}

TEST_F(DatagramQpsTest, AQpThatStaysInResetIsFoundByADump) {
  read();
  kernel.qps[11] = {.port = 0, .state = 0};
  EXPECT_EQ(read(Numbers{11}), Numbers{});
  EXPECT_EQ(read_after_dump(Numbers{}), Numbers{11});
  EXPECT_EQ(read(), Numbers{11});
  kernel.qps[11].port = 2;
  EXPECT_EQ(read(), Numbers{});
}

TEST_F(DatagramQpsTest, WithoutAProbeOnlyAChangeRepeatsTheDump) {
  kernel.qps = {{10, kConnected}, {11, {}}};
  for (int poll = 0; poll < 20; ++poll) {
    EXPECT_EQ(read(std::nullopt), Numbers{11});
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  EXPECT_EQ(kernel.dumps, 1);
  kernel.qps[12] = {};
  EXPECT_EQ(read_after_dump(std::nullopt), (Numbers{11, 12}));
  kernel.qps.erase(11);
  kernel.qps[13] = {};
  EXPECT_EQ(read_after_dump(std::nullopt), (Numbers{12, 13}));
}

TEST_F(DatagramQpsTest, AnRssQpThatEndsTheDumpAtOnceHidesNoOther) {
  kernel.qps = {{0, kRss}, {11, {}}, {12, {}}};
  EXPECT_EQ(read(), (Numbers{11, 12}));
}

TEST_F(DatagramQpsTest, AnRssQpThatEndsTheDumpLaterHidesNoOther) {
  kernel.qps = {{11, {}}, {12, kRss}, {13, {}}};
  EXPECT_EQ(read(), (Numbers{11, 13}));
}

TEST_F(DatagramQpsTest, ADumpThatCannotBeFinishedIsNoTable) {
  kernel.qps = {{11, {}}, {12, {.query_error = ENOSYS}}, {13, {}}};
  for (int poll = 0; poll < 2; ++poll) EXPECT_THAT([&] { read(); }, Refuses("the QPs of mlx5_0"));
  kernel.qps.erase(12);
  EXPECT_EQ(read_after_dump(Numbers{}), (Numbers{11, 13}));
}

TEST_F(DatagramQpsTest, AQpThatCannotBeQueriedHasNotGone) {
  kernel.qps[11] = {};
  read();
  kernel.qps[11].query_error = EIO;
  EXPECT_THAT([&] { read(); }, Refuses("QP 11 of mlx5_0"));
  kernel.qps[11].query_error = 0;
  EXPECT_EQ(read(), Numbers{11});
}

}  // namespace
}  // namespace mcscope::capture
