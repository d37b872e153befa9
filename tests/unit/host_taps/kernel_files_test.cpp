#include "capture/taps/host/kernel_files.hpp"

#include <gtest/gtest.h>

#include "tests/support/frames.hpp"

namespace mcscope::capture {
namespace {

using test::gid;

TEST(KernelFiles, IgmpGroupsBelongToTheNetdevAboveThem) {
  const auto groups = parse_igmp(
      "Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n"
      "1\tlo        :     1      V3\n"
      "\t\t\t\t010000E0     1 0:00000000\t\t0\n"
      "2\tenp129s0f0.100:     1      V3\n"
      "\t\t\t\t010201EF     6 0:00000000\t\t0\n");
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_EQ(groups[1].netdev, "enp129s0f0.100");
  EXPECT_EQ(groups[1].group, gid("239.1.2.1"));
  EXPECT_EQ(groups[1].users, 6U);
}

TEST(KernelFiles, MldGroupsAreInNetworkOrder) {
  const auto groups = parse_igmp6("2    eth0            ff150000000000000000000000000301     2 00000004 0\n");
  ASSERT_EQ(groups.size(), 1U);
  EXPECT_EQ(groups[0].group, gid("ff15::301"));
  EXPECT_EQ(groups[0].users, 2U);
}

TEST(KernelFiles, IpoibGroupsAreTheLongLinkAddresses) {
  const auto groups = parse_ipoib_groups(
      "2    eth0            1     0     01005e000001\n"
      "4    ib0             1     0     00ffffffff12401bffff0000000000000f010101\n");
  ASSERT_EQ(groups.size(), 1U);
  EXPECT_EQ(groups[0].netdev, "ib0");
  EXPECT_EQ(groups[0].group, gid("ff12:401b:ffff::f01:101"));
  EXPECT_EQ(ipoib_mgid("00:ff:ff:ff:ff:12:40:1b:80:01:00:00:00:00:00:00:ff:ff:ff:ff\n"),
            gid("ff12:401b:8001::ffff:ffff"));
  EXPECT_FALSE(ipoib_mgid("ff:ff:ff:ff:ff:ff\n"));
}

TEST(KernelFiles, OnlyDroppingSocketsThatCanGetMulticastAreListed) {
  const auto sockets = parse_udp_drops(
      "   sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode ref "
      "pointer drops\n"
      "  7: 010003EF:1388 00000000:0000 07 00000000:00004100 00:00000000 00000000     0        0 411 2 "
      "00000000d1 80   \n"
      "  7: 010003EF:1388 00000000:0000 07 00000000:00000000 00:00000000 00000000     0        0 412 2 "
      "00000000d2 0    \n"
      "  8: 0200140A:1389 00000000:0000 07 00000000:00000000 00:00000000 00000000     0        0 413 2 "
      "00000000d3 5    \n"
      "  9: 00000000:138A 00000000:0000 07 00000000:00000000 00:00000000 00000000     0        0 414 2 "
      "00000000d4 9    \n");
  ASSERT_EQ(sockets.size(), 2U);
  EXPECT_EQ(sockets[0].group, gid("239.3.0.1"));
  EXPECT_EQ(std::tuple(sockets[0].port, sockets[0].inode, sockets[0].total, sockets[0].queued),
            std::tuple(5000, 411U, 80U, 0x4100U));
  EXPECT_EQ(sockets[1].group, std::nullopt);
}

TEST(KernelFiles, UdpErrorsAreFoundByName) {
  const UdpErrors errors = parse_udp_errors(
      "Udp: InDatagrams InErrors RcvbufErrors MemErrors\nUdp: 100 20 7 2\n"
      "UdpLite: InDatagrams InErrors RcvbufErrors\nUdpLite: 0 60 50\n"
      "Udp6InErrors  \t900\nUdp6RcvbufErrors  \t400\nUdpLite6RcvbufErrors \t1\n");
  EXPECT_EQ(errors.all, 920U);
  EXPECT_EQ(errors.overflows, 409U);
}

TEST(KernelFiles, CutLinesAreSkipped) {
  const std::string line =
      "  7: 010003EF:1388 00000000:0000 07 00000000:00004100 00:00000000 00000000 0 0 411 2 d1";
  for (size_t size = 0; size <= line.size(); ++size) {
    EXPECT_TRUE(parse_udp_drops(line.substr(0, size)).empty());
    EXPECT_TRUE(parse_ipoib_groups(line.substr(0, size)).empty());
  }
}

}  // namespace
}  // namespace mcscope::capture
