#include "capture/survey/choice.hpp"

#include <gmock/gmock.h>

#include "base/error.hpp"

namespace mcscope::capture {
namespace {

using testing::HasSubstr;

class PortChoiceTest : public testing::Test {
 protected:
  static Gid address(const char* text) { return Gid::parse(text).value_or(Gid{}); }
  GroupPresence& group(const char* text = "239.1.1.1") { return survey_.groups[address(text)]; }
  void want(const char* groups) { survey_.wanted = wire::GroupFilter::parse({groups}); }

  // The netdev, else the device, else the refusal.
  std::string chosen() const {
    try {
      const PortNames port = choose_port(survey_).port;
      return port.netdev.empty() ? port.device : port.netdev;
    } catch (const Error& error) {
      return error.what();
    }
  }

  Survey survey_{.wanted = wire::GroupFilter::parse({"239.1.1.1"}),
                 .netdevs = {"eno1", "ib0"},
                 .routes = {{Gid::from_ipv4(0), 0, "eno1"}}};
};

TEST_F(PortChoiceTest, InSilenceTheOnlyRdmaPortIsTakenAndTheDefaultRouteNever) {
  EXPECT_THAT(chosen(), HasSubstr("eno1 and ib0 are in use"));
  survey_.rdma_ports = {{"ib0", "mlx5_0", 1}};
  EXPECT_EQ(chosen(), "ib0");
  survey_.rdma_ports = {{"", "mlx5_0", 1}};
  EXPECT_EQ(chosen(), "mlx5_0");
  survey_.rdma_ports.push_back({"ib1", "mlx5_1", 1});
  EXPECT_THAT(chosen(), HasSubstr("the RDMA ports ib1 and mlx5_0:1 are up"));
  group().joined = {"ib1"};
  EXPECT_EQ(chosen(), "ib1");
}

TEST_F(PortChoiceTest, ARouteCountsOnlyWhereNoOtherPortCouldCarryVerbsTraffic) {
  survey_.routes.push_back({address("224.0.0.0"), 4, "eno1"});
  EXPECT_EQ(chosen(), "eno1");
  survey_.rdma_ports = {{"ib0", "mlx5_0", 1}};
  EXPECT_THAT(chosen(), HasSubstr("multicast is routed to eno1, but ib0 is an RDMA port"));
  survey_.routes.push_back({address("239.1.0.0"), 16, "ib0"});
  EXPECT_EQ(chosen(), "ib0");
}

TEST_F(PortChoiceTest, MonitoringOnTheManagementNetworkIsNotTakenForTheFeed) {
  survey_.rdma_ports = {{"ib0", "mlx5_0", 1}};
  group("239.2.11.71") = {.joined = {"eno1"}, .sent = {"eno1"}};
  EXPECT_EQ(chosen(), "ib0");
  survey_.wanted = {};
  EXPECT_THAT(chosen(), HasSubstr("239.2.11.71 is sent on eno1, but ib0 is an RDMA port"));
  survey_.rdma_only = true;
  EXPECT_EQ(chosen(), "ib0");
}

TEST_F(PortChoiceTest, ClocksAndDiscoveryAndFloodsSayNothingUnlessNamed) {
  survey_.wanted = {};
  survey_.rdma_ports = {{"ib0", "mlx5_0", 1}};
  for (const char* text : {"224.0.0.251", "224.0.1.129", "239.255.255.250", "ff02::fb", "ff0e::181"})
    group(text).joined = {"eno1"};
  group().arriving = {"eno1"};
  EXPECT_EQ(chosen(), "ib0");
  EXPECT_EQ(missed_by(survey_.rdma_ports[0], survey_), "");
  want("224.0.1.129");
  EXPECT_EQ(chosen(), "eno1");
}

TEST_F(PortChoiceTest, LinesOnTwoPortsAreRefused) {
  want("239.1.1.1,239.1.1.2");
  group() = {.joined = {"eno1"}, .arriving = {"eno1", "ib0"}};
  EXPECT_EQ(chosen(), "eno1");
  group("239.1.1.2").joined = {"ib0"};
  EXPECT_THAT(chosen(), HasSubstr("239.1.1.1 is joined on eno1, and 239.1.1.2 is joined on ib0"));
  EXPECT_THAT(missed_by({"eno1"}, survey_),
              HasSubstr("239.1.1.2 is joined on ib0, but only eno1 was captured"));
}

TEST_F(PortChoiceTest, AStackOfNetdevsIsOnePort) {
  survey_.stacked = {
      {"eth0", "bond0"}, {"eth1", "bond0"}, {"eth0", "bond0.7"}, {"eth1", "bond0.7"}, {"bond0", "bond0.7"}};
  group().arriving = {"eth0", "eth1", "bond0", "bond0.7"};
  EXPECT_EQ(chosen(), "bond0.7");
  group() = {.sent = {"eth1", "bond0", "bond0.7"}};
  EXPECT_EQ(chosen(), "bond0.7");
  EXPECT_EQ(missed_by({"bond0"}, survey_), "");
}

TEST_F(PortChoiceTest, BondedRdmaPortsAreTakenByTheirBond) {
  survey_.netdevs = {"bond0", "eno1"};
  survey_.stacked = {{"ib0", "bond0"}, {"ib1", "bond0"}};
  survey_.rdma_ports = {{"ib0", "mlx5_0", 1}};
  EXPECT_EQ(chosen(), "bond0");
  survey_.rdma_ports.push_back({"ib1", "mlx5_1", 1});
  EXPECT_EQ(chosen(), "bond0");
}

TEST_F(PortChoiceTest, TheLoopbackIsTakenOnlyForANamedGroupThatIsNowhereElse) {
  group().joined = {"ib0", "lo"};
  EXPECT_EQ(chosen(), "ib0");
  group().joined = {"lo"};
  EXPECT_EQ(chosen(), "lo");
  survey_.wanted = {};
  EXPECT_EQ(missed_by({"ib0"}, survey_), "");
}

TEST_F(PortChoiceTest, APartitionIsOnItsParentsPortButNotInItsParentsPackets) {
  survey_.rdma_ports = {{"ib0", "mlx5_0", 1}};
  survey_.partitions = {{"ib0", "ib0.8001"}};
  group().joined = {"ib0.8001"};
  want("ff12:401b:8001::f01:101");
  EXPECT_EQ(chosen(), "ib0.8001");
  survey_.wanted = {};
  EXPECT_EQ(chosen(), "ib0.8001");
  EXPECT_THAT(missed_by(survey_.rdma_ports[0], survey_), HasSubstr("is joined on ib0.8001"));
}

}  // namespace
}  // namespace mcscope::capture
