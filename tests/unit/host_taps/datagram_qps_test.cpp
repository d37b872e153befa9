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

// Program 1 has 1,000 connected QPs.
class ManyQpsTest : public DatagramQpsTest {
 protected:
  ManyQpsTest() {
    for (uint32_t qpn = 100; qpn < 1100; ++qpn) kernel.qps[qpn] = {.type = NetlinkDouble::kRc, .program = 1};
    kernel.qps[1 << 24 | 1] = {.type = 1};
  }

  // Without a probe. A search waits for its share of the time.
  Numbers read_until(const Numbers& expected) {
    for (int tries = 0; tries < 3'000 && read(std::nullopt) != expected; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return read(std::nullopt);
  }

  unsigned most_queries() {
    unsigned most = 0;
    for (const auto& [qpn, qp] : kernel.qps) most = std::max(most, qp.program == 1 ? qp.queries : 0);
    return most;
  }
};

TEST_F(ManyQpsTest, EachIsQueriedOnceWhileOtherProgramsComeAndGo) {
  kernel.qps[11] = {.program = 2};
  EXPECT_EQ(read(std::nullopt), Numbers{11});
  kernel.qps[1200] = {.program = 3};
  EXPECT_EQ(read_until({11, 1200}), (Numbers{11, 1200}));
  kernel.qps.erase(11);
  kernel.qps[1201] = {.program = 4};
  EXPECT_EQ(read_until({1200, 1201}), (Numbers{1200, 1201}));
  EXPECT_EQ(most_queries(), 1);
  EXPECT_EQ(kernel.dumps, 0);
}

TEST_F(ManyQpsTest, ANumberOfAConnectedQpMayPassToADatagramQp) {
  read(std::nullopt);
  kernel.qps[100] = {.program = 2};
  kernel.qps.erase(101);
  EXPECT_EQ(read_until({100}), Numbers{100});
}

TEST_F(ManyQpsTest, QpsInResetAreQueriedOnceWhenTheyLeaveIt) {
  kernel.qps[100].port = 0;
  kernel.qps[1100] = {.port = 0, .program = 2};
  for (int poll = 0; poll < 4; ++poll) EXPECT_EQ(read(std::nullopt), Numbers{});
  kernel.qps[100].port = kernel.qps[1100].port = 1;
  for (int poll = 0; poll < 2; ++poll) EXPECT_EQ(read(std::nullopt), Numbers{1100});
  EXPECT_EQ(most_queries(), 1);
}

TEST_F(ManyQpsTest, ADriversOwnQpDoesNotEndTheSearchEarly) {
  kernel.qps[5] = {.type = 0xff, .of_driver = true};
  kernel.qps[1100] = {};
  EXPECT_EQ(read(), Numbers{1100});
}

TEST_F(ManyQpsTest, ANumberOutOfReachIsFoundByADump) {
  kernel.qps[0xc00040] = {.type = NetlinkDouble::kRawPacket};
  kernel.qps[0xabcdef] = {};
  EXPECT_EQ(read(), (Numbers{0xabcdef, 0xc00040}));
  EXPECT_EQ(kernel.qps[0xabcdef].queries, 1);
  EXPECT_EQ(kernel.qps[0xc00040].queries, 2) << "the search reaches this one";
}

}  // namespace
}  // namespace mcscope::capture
