#include "capture/taps/host/kernel_files.hpp"

#include <gtest/gtest.h>

#include "capture/taps/socket/tables.hpp"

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

TEST(KernelFiles, SocketsAreListedWithoutSockDiag) {
  const auto sockets = parse_udp_sockets(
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
  ASSERT_EQ(sockets.size(), 4U);
  EXPECT_EQ(sockets[0].socket.address, gid("239.3.0.1"));
  EXPECT_EQ(std::tuple(sockets[0].socket.port, sockets[0].socket.inode, sockets[0].drops, sockets[0].queued),
            std::tuple(5000, 411U, 80U, 0x4100U));
  EXPECT_EQ(sockets[2].socket.address, gid("10.20.0.2"));
  EXPECT_FALSE(sockets[3].socket.peer || sockets[3].socket.option_memory);
}

TEST(KernelFiles, CountersAreFoundByName) {
  const std::string_view text =
      "IcmpMsg: InType3\nIcmpMsg: 4\nUdp: InDatagrams InErrors RcvbufErrors MemErrors\nUdp: 100 20 7 2\n"
      "UdpLite: InDatagrams InErrors RcvbufErrors\nUdpLite: 0 60 50\n"
      "Udp6InErrorsSeen 3\nUdp6InErrors  \t900\nFRAG: inuse 5 memory 9\nFRAG6: inuse 6 memory 0\n";
  EXPECT_EQ(counter_in(text, "Udp", "InErrors"), 20);
  EXPECT_EQ(counter_in(text, "Udp", "MemErrors"), 2);
  EXPECT_EQ(counter_in(text, "Udp", "IgnoredMulti"), 0);
  EXPECT_EQ(counter_in(text, "", "Udp6InErrors"), 900);
  EXPECT_EQ(counter_in(text, "FRAG", "inuse"), 5);
  EXPECT_EQ(counter_in(text, "FRAG6", "inuse"), 6);
}

TEST(KernelFiles, SourceFiltersGoByTheNetdevsIndex) {
  const auto joins = parse_joins(
      "Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n"
      "7\tenp59s0f0 :     3      V3\n\t\t\t\t010101E8     1 0:00000000\t\t0\n"
      "\t\t\t\t020101E8     2 0:00000000\t\t0\n\t\t\t\t010000E0     1 0:00000000\t\t0\n",
      "",
      "Idx Device        MCA        SRC    INC    EXC\n  7 enp59s 0xe8010101 0x0a000009      1      0\n"
      "  7 enp59s 0xe8010102 0x0a000008      0      1\n",
      [](uint32_t index) { return index == 7 ? "enp59s0f0" : ""; });
  ASSERT_EQ(joins.size(), 2U);
  EXPECT_EQ(std::tuple(joins[0].included, joins[0].only_included), std::tuple("10.0.0.9", true));
  EXPECT_EQ(std::tuple(joins[1].excluded, joins[1].partly_excluded, joins[1].only_included),
            std::tuple("", "10.0.0.8", false));
}

TEST(KernelFiles, CutLinesAreSkipped) {
  const std::string line =
      "  7: 010003EF:1388 00000000:0000 07 00000000:00004100 00:00000000 00000000 0 0 411 2 d1";
  for (size_t size = 0; size <= line.size(); ++size) {
    EXPECT_TRUE(parse_udp_sockets(line.substr(0, size)).empty());
    EXPECT_TRUE(parse_ipoib_groups(line.substr(0, size)).empty());
  }
}

}  // namespace
}  // namespace mcscope::capture
