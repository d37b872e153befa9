// With MCSCOPE_WRITE_SAMPLES=1, the scenes that are samples are saved there again.
#include <gmock/gmock.h>

#include "analyzer/domains/qos/state/qos.hpp"
#include "tests/unit/qos/scenes.hpp"
#include "wire/events/qos.hpp"

namespace mcscope::test {
namespace {

using analyzer::Confidence;
using analyzer::Severity;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::shared_ptr<const analyzer::Analysis> as_sample(const Scene& scene, const std::string& name) {
  if (std::getenv("MCSCOPE_WRITE_SAMPLES") != nullptr) scene.save(MCSCOPE_SOURCE_DIR "/samples/" + name);
  return scene.analyze();
}

// Both adapters have PFC on priority 3.
EthernetScene lossless_network(bool trust_dscp = false) {
  EthernetScene scene;
  scene.set_dcb("h1", kPriority3, trust_dscp);
  scene.set_dcb("h2", kPriority3, trust_dscp);
  return scene;
}

TEST(Priority, UntaggedTrafficIsFineWhereNothingIsLossless) {
  EthernetScene scene;
  scene.send(kUntagged);
  EXPECT_THAT(scene.analyze()->findings, IsEmpty());
}

TEST(Priority, UntaggedTrafficIsToldTheVlansGidIndex) {
  EthernetScene scene;
  scene.announce(kPriority3);
  scene.set_gid(0, 3, "10.0.0.1", std::nullopt);
  scene.set_gid(0, 5, "10.0.100.1", 100);
  scene.send(kUntagged);
  const auto analysis = as_sample(scene, "untagged-priority");
  EXPECT_THAT(alarms(*analysis), ElementsAre("untagged-priority"));
  EXPECT_EQ(only(*analysis, "untagged-priority").fix,
            "send with GID index 5 (10.0.100.1, VLAN 100) and SL 3; with rdma_cm, bind to 10.0.100.1");
}

TEST(Priority, PastedToolOutputServesAsWell) {
  EthernetScene scene;
  scene.add_text("a.txt",
                 "Priority trust state: pcp\nPFC configuration:\n\tpriority 0 1 2 3 4 5 6 7\n\tenabled 0 0 0 "
                 "0 1 0 0 0\n");
  scene.add_text("b.txt",
                 "DEV\tPORT\tINDEX\tGID\tIPv4\tVER\tDEV\n"
                 "mlx5_0\t1\t1\t0000:0000:0000:0000:0000:ffff:0a00:0001\t10.0.0.1\tv2\teth0\n"
                 "mlx5_0\t1\t2\t0000:0000:0000:0000:0000:ffff:0a00:0701\t10.0.7.1\tv1\teth0.7\n"
                 "mlx5_0\t1\t3\t0000:0000:0000:0000:0000:ffff:0a00:0701\t10.0.7.1\tv2\teth0.7\n");
  scene.send(kUntagged);
  const auto finding = only(*scene.analyze(), "untagged-priority");
  EXPECT_THAT(finding.fix, HasSubstr("GID index 3 (10.0.7.1, VLAN 7) and SL 4"));
  EXPECT_EQ(finding.confidence, Confidence::proven);
}

TEST(Priority, DscpTrustNeedsNoTagButTheRightDscp) {
  EthernetScene marked = lossless_network(true), unmarked = lossless_network(true);
  marked.send({.traffic_class = 104});
  EXPECT_THAT(marked.analyze()->findings, IsEmpty());

  unmarked.send(kUntagged);
  unmarked.send_unicast({.traffic_class = 106});
  const auto analysis = as_sample(unmarked, "lossy-priority");
  EXPECT_THAT(alarms(*analysis), ElementsAre("lossy-priority"));
  EXPECT_THAT(text_of(only(*analysis, "lossy-priority")),
              AllOf(HasSubstr("traffic class to 104"), HasSubstr("unicast is lossless")));
}

TEST(Priority, AVlanDeviceHidesTheTagRatherThanLacksIt) {
  EthernetScene scene;
  scene.announce(kPriority3);
  scene.set_gid(0, 3, "10.0.0.1", 100);
  scene.send(kUntagged, [](Send& send) { return send.vlan = 100, send.pcp = 3, true; });
  EXPECT_THAT(scene.analyze()->findings, IsEmpty());
}

TEST(Priority, UdpStreamsAreCheckedButNotHousekeeping) {
  EthernetScene feed = lossless_network(), discovery = lossless_network();
  feed.send({.udp_port = 5000, .vlan = 100, .pcp = 1});
  EXPECT_THAT(only(*feed.analyze(), "lossy-priority").fix, HasSubstr("SO_PRIORITY"));
  discovery.send({.group = gid("224.0.0.251"), .udp_port = 5353});
  EXPECT_THAT(alarms(*discovery.analyze()), IsEmpty());
}

TEST(Priority, AReceiverWithoutPfcIsNamed) {
  EthernetScene scene;
  scene.set_dcb("h1", kPriority3);
  scene.set_dcb("h2", 0);
  scene.send(kTagged);
  EXPECT_THAT(only(*scene.analyze(), "lossy-priority").fix, HasSubstr("PFC for priority 3 at h2"));
}

std::string mlnx_qos_output(int priority) {
  std::string text = "Priority trust state: pcp\nPFC configuration:\n enabled";
  for (int each = 0; each < 8; ++each) text += each == priority ? " 1" : " 0";
  return text + "\n";
}

TEST(Priority, EachHostsTextCountsForThatHostAlone) {
  EthernetScene by_name, by_prompt;
  by_name.add_text("h1-qos.txt", mlnx_qos_output(3));
  by_name.add_text("h2-qos.txt", mlnx_qos_output(4));
  by_prompt.add_text("mail.txt", "[root@h2 ~]# mlnx_qos\n" + mlnx_qos_output(4) +
                                     "[root@h2 ~]# ssh h1 mlnx_qos\n" + mlnx_qos_output(3));
  for (EthernetScene* scene : {&by_name, &by_prompt}) {
    scene->send(kTagged);
    EXPECT_THAT(only(*scene->analyze(), "lossy-priority").fix, HasSubstr("PFC for priority 3 at h2"));
  }
}

TEST(Priority, TextsOfUnknownHostsThatDisagreeLeaveAQuestion) {
  for (const int other : {3, 4}) {
    EthernetScene scene;
    scene.add_text("a.txt", mlnx_qos_output(3));
    scene.add_text("b.txt", mlnx_qos_output(other));
    scene.send(kTagged);
    EXPECT_EQ(scene.analyze()->verdict,
              other == 3 ? analyzer::Verdict::healthy : analyzer::Verdict::inconclusive);
  }
}

TEST(Priority, ASettingIsJudgedAsItWasDuringTheTraffic) {
  const auto changed = [](uint8_t before, Duration time, uint8_t after) {
    EthernetScene scene;
    scene.set_dcb("h1", kPriority3);
    scene.set_dcb("h2", before);
    scene.record("h2", time, wire::DcbState{.netdev = "eth0", .pfc = after});
    scene.send(kTagged);
    return scene.analyze();
  };
  EXPECT_THAT(alarms(*changed(0, 2800 * kMillisecond, kPriority3)), ElementsAre("lossy-priority"));
  EXPECT_THAT(alarms(*changed(kPriority3, 2800 * kMillisecond, 0)), IsEmpty());
  EXPECT_THAT(alarms(*changed(0, 100 * kMillisecond, kPriority3)), IsEmpty());
  EXPECT_THAT(text_of(only(*changed(0, kSecond, kPriority3), "lossy-priority")),
              HasSubstr("only part of it"));
}

TEST(Priority, LossInALossyClassSaysSo) {
  EthernetScene scene;
  scene.send({.vlan = 100, .pcp = 1}, lose_twenty);
  const auto analysis = scene.analyze({.lossless_priorities = {3}});
  EXPECT_THAT(alarms(*analysis), ElementsAre("fabric-loss", "lossy-priority"));
  EXPECT_THAT(text_of(only(*analysis, "fabric-loss")), HasSubstr("priority 1, a lossy class"));
}

TEST(Priority, ARewrittenPcpIsCaughtButAnEcnMarkIsNoRewrite) {
  EthernetScene rewritten = lossless_network(), congested = lossless_network();
  rewritten.send(kTagged, [](Send& send) { return send.pcp = 0, true; });
  const auto analysis = rewritten.analyze();
  EXPECT_THAT(alarms(*analysis), ElementsAre("priority-rewritten"));
  EXPECT_THAT(text_of(only(*analysis, "priority-rewritten")),
              AllOf(HasSubstr("PCP 3 at h1, but PCP 0 at h2"), HasSubstr("out of the lossless class")));

  congested.send({.vlan = 100, .pcp = 3, .traffic_class = 106},
                 [](Send& send) { return send.traffic_class = 107, true; });
  EXPECT_THAT(congested.analyze()->findings, IsEmpty());
}

TEST(Priority, AGidIndexThatMovesUnderASender) {
  EthernetScene scene;
  scene.set_gid(0, 3, "10.0.0.1", 100);
  scene.set_gid(2600 * kMillisecond, 3, "10.0.9.1", std::nullopt);
  scene.set_gid(2600 * kMillisecond, 5, "10.0.0.1", 100);
  scene.send(kTagged);
  const auto analysis = as_sample(scene, "gid-changed");
  EXPECT_THAT(alarms(*analysis), ElementsAre("gid-changed"));
  EXPECT_THAT(only(*analysis, "gid-changed").fix, HasSubstr("now at GID index 5"));
}

TEST(Priority, AGidChangeThatEndedTheFlowIsFoundHoweverLateItsPoll) {
  constexpr Duration kLastSend =
      EthernetScene::kFirstSend + (EthernetScene::kMessages - 1) * EthernetScene::kGap;
  const auto alarms_if_last_intact = [](Duration intact, Duration age) {
    EthernetScene scene;
    scene.set_gid(0, 3, "10.0.0.1", 100);
    scene.set_gid(kLastSend + intact + age, 3, "10.0.9.1", std::nullopt, age);
    scene.send(kTagged);
    return alarms(*scene.analyze());
  };
  for (const Duration age : {kSecond, 4 * kSecond}) {
    EXPECT_THAT(alarms_if_last_intact(EthernetScene::kGap / 2, age), ElementsAre("gid-changed"));
    EXPECT_THAT(alarms_if_last_intact(10 * EthernetScene::kGap, age), IsEmpty());
  }
}

TEST(Priority, OrdinaryPausesAndAnIdleIndexChangingAreHealthy) {
  EthernetScene scene = lossless_network();
  scene.set_gid(0, 3, "10.0.0.1", 100);
  scene.set_gid(0, 5, "10.0.9.1", std::nullopt);
  scene.set_gid(kSecond, 5, "10.0.8.1", std::nullopt);
  scene.pause(3, {1200 * kMillisecond, 1400 * kMillisecond}, 100 * kMicrosecond);
  scene.count("h2", "rx_discards_phy", 0);
  scene.send(kTagged);
  const auto analysis = as_sample(scene, "healthy-lossless");
  EXPECT_THAT(analysis->findings, IsEmpty());
  ASSERT_EQ(analysis->state<analyzer::QosState>()->backpressure.size(), 1);
  EXPECT_EQ(analysis->state<analyzer::QosState>()->backpressure[0].stalled, 20 * kMillisecond);
}

TEST(PauseStorm, FromFramesWithItsLoss) {
  EthernetScene scene = lossless_network();
  scene.pause(3, {1200 * kMillisecond, 1400 * kMillisecond}, 890 * kMicrosecond);
  scene.send(kTagged, [](Send& send) { return send.psn < 38 || send.psn >= 44; });
  const auto analysis = as_sample(scene, "pause-storm");
  EXPECT_THAT(alarms(*analysis), ElementsAre("pause-storm"));
  EXPECT_EQ(only(*analysis, "pause-storm").count, 6);
  EXPECT_EQ(only(*analysis, "pause-storm").severity, Severity::error);
}

TEST(PauseStorm, FromCountersAndOnlyForItsOwnPriority) {
  EthernetScene scene = lossless_network();
  scene.count("h1", "rx_prio5_pause", 40'000);
  scene.count("h1", "rx_prio5_pause_duration", 900'000);
  scene.count("h1", "rx_pause_ctrl_phy", 40'000);
  scene.send(kTagged, lose_twenty);
  const auto analysis = scene.analyze();
  EXPECT_THAT(alarms(*analysis), ElementsAre("fabric-loss", "pause-storm"));
  EXPECT_THAT(only(*analysis, "pause-storm").summary, HasSubstr("h1 was paused on priority 5 for 900 ms"));
  EXPECT_EQ(analysis->state<analyzer::QosState>()->backpressure.size(), 1);
}

TEST(Counters, DiscardsThatAccountForTheLoss) {
  EthernetScene scene;
  scene.count("h2", "rx_discards_phy", 20);
  scene.count("h2", "rx_prio3_discards", 20);
  scene.send(kTagged, lose_twenty);
  const auto analysis = as_sample(scene, "adapter-drop");
  EXPECT_THAT(alarms(*analysis), ElementsAre("adapter-drop"));
  EXPECT_THAT(only(*analysis, "adapter-drop").summary, HasSubstr("discarded 20 packets"));
  EXPECT_EQ(only(*analysis, "adapter-drop").count, 20);
}

TEST(Counters, ThoseThatCannotAccountForItAreNotBlamed) {
  for (const auto& [counter, rise] :
       {std::pair("rx_discards_phy", 2), {"rx_prio5_discards", 20}, {"rx_out_of_buffer", 20}}) {
    EthernetScene scene;
    scene.count("h2", counter, rise);
    scene.send(kTagged, lose_twenty);
    const auto analysis = scene.analyze();
    EXPECT_EQ(only(*analysis, "fabric-loss").count, 20) << counter;
    EXPECT_THAT(only(*analysis, "fabric-loss").fix, HasSubstr("check the links")) << counter;
  }
}

TEST(Counters, CrcErrorsNameTheLink) {
  EthernetScene scene;
  scene.count("h2", "rx_crc_errors_phy", 21);
  scene.send(kTagged, lose_twenty);
  const auto analysis = scene.analyze();
  EXPECT_THAT(alarms(*analysis), ElementsAre("fabric-loss"));
  EXPECT_THAT(text_of(only(*analysis, "fabric-loss")),
              AllOf(HasSubstr("the link into h2"), HasSubstr("cable")));
}

TEST(Counters, DiscardsOfOtherTrafficAreOnlyANote) {
  EthernetScene scene;
  scene.count("h2", "rx_discards_phy", 500);
  scene.send(kTagged);
  EXPECT_EQ(only(*scene.analyze(), "adapter-drop").severity, Severity::info);
}

TEST(Speed, TheSlowFanOutCase) {
  const auto analysis = as_sample(
      fan_out({{255, 0, 1}, {255, 0, 2}, {739, 1, 2}, {590, 1, 3, true, 41'000}, {452, 1, 4, true, 96'000}}),
      "cases/slow-fan-out");
  EXPECT_THAT(alarms(*analysis), ElementsAre("replication-backpressure", "sender-not-attached"));
  EXPECT_EQ(only(*analysis, "sender-not-attached").confidence, Confidence::likely);
  EXPECT_THAT(text_of(only(*analysis, "replication-backpressure")),
              AllOf(HasSubstr("PortXmitWait"), HasSubstr("no message is known to be lost")));
}

TEST(Speed, AttachingWithoutDrainingDoesNotHelp) {
  const auto analysis =
      as_sample(fan_out({{255, 0, 1}, {255, 1, 1, false}, {739, 1, 1}}), "sender-not-attached");
  EXPECT_THAT(alarms(*analysis), ElementsAre("receive-queue-empty", "sender-not-attached"));
  EXPECT_THAT(text_of(only(*analysis, "sender-not-attached")), HasSubstr("attaching alone did not help"));
}

TEST(Speed, EachReceiverSlowsTheSender) {
  const auto analysis =
      as_sample(fan_out({{739, 0, 1}, {590, 0, 2, true, 41'000}, {452, 0, 3, true, 96'000}}),
                "replication-backpressure");
  EXPECT_THAT(alarms(*analysis), ElementsAre("replication-backpressure"));
}

TEST(Speed, TheGroupsRateCountsOnlyOnAFasterLink) {
  constexpr uint8_t kTenGigabits = 3;
  EXPECT_THAT(alarms(*as_sample(fan_out({{960, 0, 1}}, kTenGigabits, 40), "group-rate-limit")),
              ElementsAre("group-rate-limit"));
  EXPECT_THAT(fan_out({{960, 0, 1}}, kTenGigabits, 10).analyze()->findings, IsEmpty());
}

TEST(Speed, AProgramThatSetsItsOwnPaceRaisesNothing) {
  EXPECT_THAT(alarms(*as_sample(fan_out({{255, 0, 1}, {255, 0, 2}, {255, 1, 2}}), "healthy-fan-out")),
              IsEmpty());
  EXPECT_THAT(alarms(*fan_out({{600, 0, 1}, {300, 0, 2}, {700, 0, 3}, {400, 0, 4}}).analyze()), IsEmpty());
}

}  // namespace
}  // namespace mcscope::test
