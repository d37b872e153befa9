// A watch must count what the analysis of its streams' files counts, and tell each fault once.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <malloc.h>

#include <random>

#include "cli/watch/counters.hpp"
#include "tests/unit/live/live_hosts.hpp"
#include "wire/events/recording.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr Duration kPace = 20 * kMillisecond;
constexpr uint32_t kPerSecond = kSecond / kPace;

Duration time_of(uint32_t index) { return (index + 1) * kPace - kPace / 2; }

bool in_seconds(uint32_t index, uint32_t from, uint32_t to) {
  return index >= from * kPerSecond && index < to * kPerSecond;
}

// `fate` gives the delays of a packet's copies at a host.
using Delays = std::vector<Duration>;
template <class Fate>
void send(LiveHosts& hosts, Feed feed, std::pair<size_t, size_t> range, uint32_t seconds, const Fate& fate,
          uint32_t from = 0) {
  for (uint32_t index = from * kPerSecond; index < seconds * kPerSecond; ++index) {
    const Send packet = packet_of(feed, index);
    for (size_t host = range.first; host <= range.second; ++host) {
      for (const Duration delay : fate(host, index)) hosts.add(host, time_of(index) + delay, packet);
    }
  }
}

Delays whole(size_t /*host*/, uint32_t /*index*/) { return {0}; }

// h1's kernel has joined the group.
void list_sockets(LiveHosts& hosts, uint32_t seconds, bool listens) {
  hosts.record(1, 0, wire::TapStatus{.tap = std::string(wire::kSocketTap), .active = true});
  if (listens) hosts.record(1, 0, wire::UdpSocket{.inode = 7, .address = Send().group, .port = 5000});
  hosts.record(1, 0, wire::GroupJoin{.netdev = "eth0", .group = Send().group});
  hosts.record(1, 0, wire::ReceiveSettings{.firewall = ""});
  // So seldom that some periods begin before the next reading has come.
  for (uint32_t second = 5; second <= seconds; second += 5)
    hosts.record(1, second * kSecond, wire::ReceiveCounters{.age = 5 * kSecond, .delivered = 5 * kPerSecond});
}

// How long each feed-silent lasted.
std::vector<Duration> silences(const LiveHosts& hosts) {
  std::vector<Duration> lengths;
  for (const auto& [at, change] : hosts.told) {
    if (change.ended && change.code.text() == "feed-silent")
      lengths.push_back(change.when.to - change.when.from);
  }
  return lengths;
}

class EachFeed : public testing::TestWithParam<std::tuple<Feed, Form>> {
 protected:
  static Feed feed() { return std::get<Feed>(GetParam()); }
  static Form form() { return std::get<Form>(GetParam()); }
  static uint32_t messages(uint32_t packets) { return feed() == Feed::mold ? 2 * packets : packets; }
};
INSTANTIATE_TEST_SUITE_P(Live, EachFeed,
                         testing::Combine(testing::Values(Feed::roce, Feed::plain_udp, Feed::mold),
                                          testing::Values(Form::packets, Form::digests)));

TEST_P(EachFeed, AHealthyFeedHasNoIncident) {
  LiveHosts hosts(3, 700 * kMillisecond, 0, form());
  send(hosts, feed(), {0, 2}, 50, whole);
  hosts.run_until(49 * kSecond);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::healthy) << hosts.update.analysis->headline;
  hosts.run_until(50 * kSecond);
  hosts.finish();
  EXPECT_THAT(hosts.told, IsEmpty());
  EXPECT_EQ(hosts.update.analysis->rows.at(2).received, messages(50 * kPerSecond));
}

// The shared loss and the outage outlast a period, and others begin and end meanwhile.
TEST_P(EachFeed, CountsAsTheFilesDo) {
  for (const uint32_t seed : {2U, 3 + static_cast<uint32_t>(feed())}) {
    std::mt19937 random(seed);
    const auto shift = static_cast<uint32_t>(random() % kPerSecond);
    LiveHosts hosts(5, std::array{Duration{0}, 3600 * kSecond, -300 * kMillisecond}[seed % 3], 0, form());
    std::array<uint32_t, 4> truth{};
    bool shared = false;
    send(hosts, feed(), {0, 4}, 130, [&](size_t host, uint32_t index) -> Delays {
      index += shift;
      if (host == 0)
        truth[0] += shared = in_seconds(index, 5, 100) && (random() % 10 == 0 || index % 40 == 0);
      if ((host == 2 || host == 3) && shared) return {};
      if (host == 4 && in_seconds(index, 45, 120)) return ++truth[2], Delays{};
      const bool twice =
          host == 1 && index % 7 == 0 && (in_seconds(index, 10, 14) || in_seconds(index, 30, 31));
      truth[index < 20 * kPerSecond ? 1 : 3] += twice;
      return twice ? Delays{0, 40 * kMicrosecond} : Delays{0};
    });
    hosts.run_until(130 * kSecond);
    hosts.finish();
    EXPECT_EQ(counts_of(*hosts.update.analysis), counts_of(*hosts.analyze_files())) << "seed " << seed;
    EXPECT_THAT(hosts.incidents(), ElementsAre(fmt::format("fabric-loss {} h2 h3", messages(truth[0])),
                                               fmt::format("fabric-duplicate {} h1", messages(truth[1])),
                                               fmt::format("fabric-duplicate {} h1", messages(truth[3])),
                                               fmt::format("fabric-loss {} h4", messages(truth[2]))))
        << "seed " << seed;
  }
}

// Its protocol is settled only after minutes, and the first gap comes before anything shows it to be a feed.
TEST(Live, ASlowFeedsFirstLossesAreTold) {
  for (const Form form : {Form::packets, Form::digests}) {
    for (const std::set<uint32_t>& lost : {std::set<uint32_t>{}, {6, 12}, {1, 12, 28}, {1, 3, 5}}) {
      LiveHosts hosts(1, 0, 1, form);
      for (uint32_t index = 0; index < 32; ++index) {
        if (!lost.contains(index)) hosts.add(1, (1 + 5 * index) * kSecond, packet_of(Feed::mold, index));
      }
      hosts.run_until(158 * kSecond);
      hosts.finish();
      uint64_t told = 0;
      for (const auto& [at, change] : hosts.told) {
        if (change.code.text() == "upstream-loss") {
          told += change.ended ? change.count : 0;
        } else {
          ADD_FAILURE() << change.text;
        }
      }
      EXPECT_EQ(told, 2 * lost.size());
      EXPECT_EQ(counts_of(*hosts.update.analysis), counts_of(*hosts.analyze_files()));
    }
  }
}

// Some packet is late at each phase of the passes.
TEST_P(EachFeed, ALatePacketIsNoLoss) {
  LiveHosts hosts(3, 0, 0, form());
  send(hosts, feed(), {0, 2}, 70, [](size_t host, uint32_t index) {
    const bool late = host == 1 && index % 13 == 0 && in_seconds(index, 2, 68);
    return Delays{late ? 30 * kMillisecond + index % 29 * 30 * kMillisecond : 0};
  });
  hosts.run_until(70 * kSecond);
  hosts.finish();
  EXPECT_EQ(counts_of(*hosts.update.analysis), counts_of(*hosts.analyze_files()));
  for (const auto& [at, change] : hosts.told) {
    if (change.severity != analyzer::Severity::info) {
      EXPECT_EQ(change.code.text(), "reordered") << change.text;
    }
  }
}

TEST(Live, ASharedLossAtFiftyHostsIsOneIncidentWithinFiveSeconds) {
  LiveHosts hosts(52, 5 * kMillisecond, 0, Form::digests);
  send(hosts, Feed::roce, {0, 51}, 14, [](size_t host, uint32_t index) {
    return host >= 2 && index >= 290 && index < 320 ? Delays{} : Delays{0};
  });
  hosts.run_until(5 * kSecond);
  hosts.stall(1, true);
  hosts.run_until(14 * kSecond);
  std::erase_if(hosts.told, [](const auto& one) { return one.change.code.text() != "fabric-loss"; });
  ASSERT_EQ(hosts.told.size(), 2U);
  EXPECT_LE(hosts.told[0].at, time_of(290) + 4 * kSecond);
  EXPECT_EQ(hosts.told[1].change.points.size(), 50U);
  EXPECT_EQ(hosts.told[1].change.count, 30U);
}

TEST(Live, AMemberThatNeverGetsAnythingIsTold) {
  LiveHosts hosts(3, 900 * kMillisecond);
  send(hosts, Feed::mold, {0, 1}, 30, whole);
  hosts.run_until(30 * kSecond);
  ASSERT_EQ(hosts.told.size(), 1U);
  EXPECT_EQ(hosts.told[0].change.code.text(), "fabric-loss");
  EXPECT_THAT(hosts.told[0].change.points, ElementsAre("h2"));
}

TEST(Live, OptionsMayNameWhatComesLater) {
  LiveHosts hosts(1, 0, 0, Form::packets,
                  {.expectations = {analyzer::Options::Expectation::parse("239.1.1.1=h1")},
                   .lines = {{"239.1.1.1", "239.1.1.2"}}});
  hosts.run_until(2 * kSecond);
  hosts.connect(1);
  send(hosts, Feed::plain_udp, {0, 1}, 4, whole, 2);
  hosts.run_until(9 * kSecond);
  ASSERT_EQ(hosts.told.size(), 1U);
  EXPECT_EQ(hosts.told[0].change.code.text(), "feed-silent");
  EXPECT_EQ(hosts.told[0].change.severity, analyzer::Severity::error);
  hosts.may_warn = true;
  hosts.run_until(10 * kSecond);
  EXPECT_THAT(hosts.update.warnings, ElementsAre(testing::HasSubstr("239.1.1.2")));
  hosts.run_until(11 * kSecond);
  EXPECT_THAT(hosts.update.warnings, IsEmpty());
}

TEST(Live, OneHostTellsEachGapInItsFeed) {
  LiveHosts hosts(1, 0, 1);
  std::vector<std::string> expected;
  for (uint32_t size = 1; size <= 20; ++size)
    expected.push_back(fmt::format("upstream-loss {} h1", 2 * size));
  send(hosts, Feed::mold, {1, 1}, 180, [](size_t, uint32_t index) {
    const uint32_t size = index / 413;
    return size <= 20 && index % 413 < size ? Delays{} : Delays{0};
  });
  hosts.run_until(180 * kSecond);
  EXPECT_EQ(hosts.incidents(), expected);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::healthy) << hosts.update.analysis->headline;
  hosts.finish();
  EXPECT_EQ(counts_of(*hosts.update.analysis), counts_of(*hosts.analyze_files()));
}

TEST(Live, ACopyThatComesAfterItsTimeIsFinalCountsNothingTwice) {
  LiveHosts hosts(1, 0, 1);
  send(hosts, Feed::mold, {1, 1}, 30, [](size_t, uint32_t index) {
    return index == 300 ? Delays{0, 6 * kSecond} : index == 900 ? Delays{4 * kSecond} : Delays{0};
  });
  hosts.run_until(30 * kSecond);
  hosts.finish();
  EXPECT_THAT(hosts.incidents(), ElementsAre("upstream-loss 2 h1"));
  EXPECT_EQ(hosts.update.analysis->rows.at(0).sent, 2 * 30 * kPerSecond);
}

TEST_P(EachFeed, AHostThatIsAwayIsUnknownAndNeverLoses) {
  LiveHosts hosts(4, 20 * kMillisecond, 0, form());
  send(hosts, feed(), {0, 3}, 100, [](size_t host, uint32_t index) {
    return host == 3 && index == 30 * kPerSecond ? Delays{} : Delays{0};
  });
  hosts.run_until(10 * kSecond);
  hosts.stall(1, true);
  hosts.run_until(12 * kSecond);
  hosts.disconnect(2);
  hosts.run_until(40 * kSecond);
  EXPECT_THAT(hosts.incidents(), ElementsAre(fmt::format("fabric-loss {} h3", messages(1))));
  EXPECT_EQ(hosts.update.open.size(), 2U);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::inconclusive);
  hosts.stall(1, false);
  hosts.connect(2);
  hosts.run_until(100 * kSecond);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::healthy) << hosts.update.analysis->headline;
  hosts.finish();
  EXPECT_THAT(hosts.incidents(), ElementsAre("capture-missing 0 h2", "capture-missing 0 h1",
                                             testing::StartsWith("fabric-loss")));
  const std::vector<analyzer::Row>& rows = hosts.update.analysis->rows;
  ASSERT_EQ(rows.size(), 4U);
  EXPECT_EQ(rows[1].missing + rows[2].missing, 0U);
  EXPECT_GE(rows[1].unknown, messages(27 * kPerSecond));
  EXPECT_EQ(rows[2].unknown, messages(28 * kPerSecond));
  EXPECT_EQ(rows[2].received, messages(72 * kPerSecond));
}

TEST(Live, AFeedThatStopsIsAnIncidentUntilItComesBack) {
  LiveHosts hosts(1, 0, 1);
  list_sockets(hosts, 200, true);
  send(hosts, Feed::mold, {1, 1}, 200, [](size_t, uint32_t index) {
    return in_seconds(index, 10, 150) || in_seconds(index, 170, 180) ? Delays{} : Delays{0};
  });
  hosts.run_until(150 * kSecond);
  ASSERT_EQ(hosts.told.size(), 1U);
  EXPECT_LE(hosts.told[0].at, 15 * kSecond);
  hosts.run_until(200 * kSecond);
  EXPECT_THAT(hosts.incidents(), ElementsAre("feed-silent 0 h1", "upstream-loss 14000 h1", "feed-silent 0 h1",
                                             "upstream-loss 1000 h1"));
  EXPECT_THAT(silences(hosts), ElementsAre(140 * kSecond + kPace, 10 * kSecond + kPace));
}

TEST(Live, AFeedThatBeginsLateEndsItsSilence) {
  LiveHosts hosts(1, 0, 1, Form::packets,
                  {.expectations = {analyzer::Options::Expectation::parse("239.1.1.1=h1")}});
  send(hosts, Feed::mold, {1, 1}, 20, whole, 8);
  hosts.run_until(20 * kSecond);
  ASSERT_THAT(hosts.incidents(), ElementsAre("feed-silent 0 h1"));
  EXPECT_THAT(hosts.told[1].change.text, testing::HasSubstr("h1 got nothing of 239.1.1.1 for 8.01 s"));
}

// It sends for one second in eight, and loses so many packets in each pause.
void send_bursts(LiveHosts& hosts, Feed feed, uint32_t lost) {
  list_sockets(hosts, 45, true);
  for (uint32_t index = 0, sent = 0; index < 41 * kPerSecond; ++index) {
    if (index / kPerSecond % 8 == 0) hosts.add(1, time_of(index), packet_of(feed, sent++));
    if (index % (8 * kPerSecond) == kPerSecond) sent += lost;
  }
  hosts.run_until(41 * kSecond);
  hosts.finish();
}

TEST(Live, APauseThatCostNothingIsLearnt) {
  for (const Feed feed : {Feed::mold, Feed::plain_udp}) {
    LiveHosts hosts(1, 0, 1);
    send_bursts(hosts, feed, 0);
    EXPECT_THAT(hosts.incidents(), ElementsAre("feed-silent 0 h1"));
    EXPECT_THAT(silences(hosts), ElementsAre(7 * kSecond + kPace));
  }
}

TEST(Live, APauseThatMayHaveCostMessagesIsNotLearnt) {
  for (const uint32_t lost : {1, 2, 350}) {
    LiveHosts hosts(1, 0, 1);
    send_bursts(hosts, Feed::mold, lost);
    EXPECT_THAT(silences(hosts), testing::SizeIs(5)) << lost;
  }
  LiveHosts hosts(1, 0, 1, Form::packets,
                  {.expectations = {analyzer::Options::Expectation::parse("239.1.1.1=h1")}});
  send_bursts(hosts, Feed::plain_udp, 0);
  EXPECT_THAT(silences(hosts), testing::SizeIs(5));
}

TEST(Live, ALinkThatIsSeenLateToBeDownExplainsTheSilence) {
  LiveHosts hosts(1, 0, 1);
  list_sockets(hosts, 30, true);
  send(hosts, Feed::mold, {1, 1}, 30,
       [](size_t, uint32_t index) { return in_seconds(index, 10, 17) ? Delays{} : Delays{0}; });
  for (Duration at = 11 * kSecond; at <= 17 * kSecond; at += kSecond / 4)
    hosts.record(1, at, wire::CaptureDrops{.age = kSecond / 4, .reason = "the link was down"});
  cli::WatchCounters counters(10);
  for (Duration at = kSecond; at <= 30 * kSecond; at += kSecond) {
    hosts.run_until(at);
    counters.count(hosts.update);
  }
  EXPECT_THAT(hosts.incidents(), ElementsAre(fmt::format("link-down {} h1", 2 * 7 * kPerSecond)));
  // It becomes an error once the feed is back and shows what it cost.
  const std::vector<capture::Metric> metrics = counters.metrics();
  std::vector<std::pair<std::string, double>> counted;
  for (const auto& [labels, value] : metrics.back().samples) counted.emplace_back(labels.at(1).second, value);
  EXPECT_THAT(counted, ElementsAre(testing::Pair("error", 1), testing::Pair("warning", 1)));
}

TEST(Live, AnIncidentOfTwoGroupsEndsWithBothAndTheirTotal) {
  LiveHosts hosts(1, 0, 1);
  for (uint32_t index = 0; index < 15 * kPerSecond; ++index) {
    Send packet = packet_of(Feed::mold, index);
    if (index != 200) hosts.add(1, time_of(index), packet);
    packet = packet_of(Feed::mold, index + 5000);
    packet.group = Gid::from_ipv4(0xef010102);
    if (index != 300) hosts.add(1, time_of(index), packet);
  }
  hosts.run_until(15 * kSecond);
  ASSERT_THAT(hosts.incidents(), ElementsAre("upstream-loss 4 h1"));
  EXPECT_THAT(hosts.told[1].change.text, testing::HasSubstr("; 4 in all; it hit 239.1.1.1 and 239.1.1.2"));
}

// Its tables show the socket and the join a little apart.
void list_receiver(LiveHosts& hosts, Duration at, uint64_t inode, bool present) {
  hosts.record(
      1, at,
      wire::UdpSocket{
          .inode = inode, .present = present, .age = kSecond / 10, .address = Send().group, .port = 5000});
  hosts.record(
      1, at + kMillisecond,
      wire::GroupJoin{.present = present, .age = kSecond / 10, .netdev = "eth0", .group = Send().group});
}

TEST(Live, AReceiverThatComesAndGoesIsNoMissingListener) {
  for (const bool flooded : {true, false}) {
    LiveHosts hosts(1, 0, 1);
    list_sockets(hosts, 70, true);
    list_receiver(hosts, 12 * kSecond, 7, false);
    list_receiver(hosts, 50 * kSecond + kSecond / 2, 8, true);
    send(hosts, Feed::plain_udp, {1, 1}, 70, [&](size_t, uint32_t index) {
      return flooded || !in_seconds(index, 12, 51) ? Delays{0} : Delays{};
    });
    hosts.run_until(70 * kSecond);
    hosts.finish();
    for (const auto& [at, change] : hosts.told) EXPECT_NE(change.code.text(), "no-listener") << change.text;
  }
}

TEST(Live, ASlowFeedKeepsItsListener) {
  LiveHosts hosts(1, 0, 1);
  list_sockets(hosts, 90, true);
  for (uint32_t index = 0; index < 18; ++index)
    hosts.add(1, index * 5 * kSecond + kPace, packet_of(Feed::mold, index));
  hosts.run_until(90 * kSecond);
  EXPECT_THAT(hosts.told, IsEmpty());
}

TEST(Live, AJoinThatOutlivesItsSocketIsNotDatedToWhenThatRead) {
  LiveHosts hosts(1, 0, 1);
  list_sockets(hosts, 50, true);
  hosts.record(1, 12 * kSecond, wire::UdpSocket{.inode = 7, .present = false, .age = kSecond / 10});
  send(hosts, Feed::plain_udp, {1, 1}, 50, whole);
  hosts.run_until(50 * kSecond);
  ASSERT_EQ(hosts.told.size(), 1U);
  EXPECT_EQ(hosts.told[0].change.code.text(), "no-listener");
  EXPECT_LE(hosts.update.watermark - hosts.told[0].change.when.from, 38 * kSecond);
}

TEST(Live, AFeedWithoutAListenerCountsEachMessageOnce) {
  LiveHosts hosts(1, 0, 1);
  list_sockets(hosts, 130, false);
  send(hosts, Feed::plain_udp, {1, 1}, 130, whole);
  hosts.run_until(130 * kSecond);
  hosts.finish();
  EXPECT_THAT(hosts.incidents(), ElementsAre(fmt::format("no-listener {} h1", 130 * kPerSecond)));
}

TEST(Live, TheCapturesOwnDropsAreNoLossHoweverLongTheFeedRests) {
  LiveHosts hosts(1, 0, 1);
  send(hosts, Feed::mold, {1, 1}, 210,
       [](size_t, uint32_t index) { return in_seconds(index, 10, 200) ? Delays{} : Delays{0}; });
  for (Duration at = 10 * kSecond; at <= 200 * kSecond; at += kSecond)
    hosts.record(
        1, at,
        wire::CaptureDrops{.age = kSecond, .count = kPerSecond, .reason = "the receive ring was full"});
  hosts.run_until(210 * kSecond);
  hosts.finish();
  EXPECT_EQ(hosts.update.analysis->rows.at(0).missing, 0U);
  EXPECT_EQ(hosts.update.capture_drops.at("h1"), 191 * kPerSecond);
  for (const auto& [at, change] : hosts.told) EXPECT_NE(change.code.text(), "upstream-loss");
}

TEST(Live, ALongOutageOfTheLinkKeepsItsCause) {
  LiveHosts hosts(1, 0, 1);
  send(hosts, Feed::mold, {1, 1}, 310,
       [](size_t, uint32_t index) { return in_seconds(index, 10, 300) ? Delays{} : Delays{0}; });
  for (Duration at = 10 * kSecond; at <= 300 * kSecond; at += kSecond / 4)
    hosts.record(1, at, wire::CaptureDrops{.age = kSecond / 4, .reason = "the link was down"});
  hosts.run_until(310 * kSecond);
  EXPECT_THAT(hosts.incidents(), ElementsAre(fmt::format("link-down {} h1", 2 * 290 * kPerSecond)));
}

TEST(Live, ASocketsDropsCountOnceInAnyPeriod) {
  LiveHosts hosts(1, 0, 1);
  send(hosts, Feed::mold, {1, 1}, 170, whole);
  uint64_t total = 0;
  for (Duration at = 5 * kSecond; at < 160 * kSecond; at += kSecond / 10) {
    if (at >= 145 * kSecond && at < 155 * kSecond) continue;
    hosts.record(1, at,
                 wire::SocketDrops{.inode = 7,
                                   .group = Send().group,
                                   .port = 5000,
                                   .total = total += 3,
                                   .rise = 3,
                                   .age = kSecond / 10,
                                   .overflow = true});
  }
  hosts.run_until(170 * kSecond);
  EXPECT_THAT(hosts.incidents(), ElementsAre("socket-drop 4200 h1", "socket-drop 150 h1"));
}

// With all that grows: faults, reconnections, sockets that come and go, counters and reports.
std::vector<std::string> summaries(const analyzer::Analysis& analysis) {
  std::vector<std::string> all;
  for (const analyzer::Incident& incident : analysis.incidents) all.push_back(incident.summary);
  return all;
}

TEST_P(EachFeed, AHistoryKeepsALossAsTheFilesDo) {
  LiveHosts hosts(4, 20 * kMillisecond, 0, form());
  hosts.keep_history({"h0", "h1", "h2", "h3"});
  send(hosts, feed(), {0, 3}, 90, [](size_t host, uint32_t index) {
    return (host >= 2 && in_seconds(index, 10, 11)) || (host == 1 && index == 40 * kPerSecond) ? Delays{}
                                                                                               : Delays{0};
  });
  hosts.run_until(9 * kSecond);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::healthy) << hosts.update.analysis->headline;
  for (int second = 14; second <= 90; ++second) {
    hosts.run_until(second * kSecond);
    ASSERT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::faults) << second;
    for (const analyzer::Incident& incident : hosts.update.analysis->incidents)
      ASSERT_EQ(incident.code.text(), "fabric-loss") << second << ": " << incident.summary;
  }
  hosts.finish();
  const auto files = hosts.analyze_files();
  EXPECT_EQ(counts_of(*hosts.update.analysis), counts_of(*files));
  EXPECT_EQ(summaries(*hosts.update.analysis), summaries(*files));
}

TEST(Live, AHistoryIsNotHealthyWithoutAHostNorAfterItsOutage) {
  LiveHosts hosts(3);
  hosts.keep_history({"h0", "h1", "h2", "h3"});
  send(hosts, Feed::roce, {0, 2}, 60, whole);
  hosts.run_until(10 * kSecond);
  EXPECT_EQ(hosts.update.analysis->headline, "no fault was found, but no answer has come from h3");
  hosts.connect(3);
  send(hosts, Feed::roce, {3, 3}, 60, whole, 10);
  hosts.run_until(20 * kSecond);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::healthy) << hosts.update.analysis->headline;
  for (const size_t host : {1, 2}) hosts.disconnect(host);
  hosts.run_until(30 * kSecond);
  for (const size_t host : {1, 2}) hosts.connect(host);
  hosts.run_until(59 * kSecond);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::inconclusive);
  EXPECT_THAT(
      summaries(*hosts.update.analysis),
      ElementsAre("each of h1 and h2 delivers no capture, so what it receives is unknown: its stream has "
                  "stopped (this has ended)"));
}

TEST(Live, AHistoryKeepsASilenceThatHasEnded) {
  LiveHosts hosts(1, 0, 1);
  hosts.keep_history({"h1"});
  list_sockets(hosts, 80, true);
  for (uint32_t index = 0; index < 60 * kPerSecond; ++index)
    hosts.add(1, time_of(index) + (index < 10 * kPerSecond ? 0 : 20 * kSecond), packet_of(Feed::mold, index));
  hosts.run_until(79 * kSecond);
  ASSERT_EQ(hosts.update.analysis->incidents.size(), 1U);
  EXPECT_EQ(hosts.update.analysis->incidents[0].code.text(), "feed-silent");
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::faults);
}

TEST(Live, AHistoryStaysSmallAndKeepsItsVerdictAndCounts) {
  for (const bool lossy : {true, false}) {
    LiveHosts hosts(3);
    hosts.keeps_files = false;
    hosts.keep_history({"h0", "h1", "h2"}, 64 << 10);
    const auto in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
    const auto delays = [lossy](size_t host, uint32_t index) {
      return lossy && host == 1 && in_seconds(index, 10, 11) ? Delays{} : Delays{0};
    };
    size_t early = 0;
    for (uint32_t second = 0; second < 420; ++second) {
      if (second % 60 == 0) send(hosts, Feed::roce, {0, 2}, second + 60, delays, second);
      for (int reading = 1; reading <= 10; ++reading)
        hosts.record(1, second * kSecond + reading * kSecond / 10,
                     wire::ReceiveCounters{.age = kSecond / 10});
      hosts.run_until((second + 1) * kSecond);
      if (second < 15) continue;
      ASSERT_EQ(hosts.update.analysis->verdict,
                lossy ? analyzer::Verdict::faults : analyzer::Verdict::healthy)
          << second << ": " << hosts.update.analysis->headline;
      if (second < 240 && second % 60 == 59) early = std::max(early, in_use());
    }
    EXPECT_LE(in_use(), early + (100 << 10));
    EXPECT_EQ(hosts.update.analysis->incidents.size(), lossy ? 1U : 0U);
    EXPECT_EQ(hosts.update.analysis->rows.at(1).missing, lossy ? kPerSecond : 0U);
  }
}

TEST(Live, MemoryStaysFlat) {
  LiveHosts hosts(3);
  hosts.keeps_files = false;
  const auto in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  size_t early = 0;
  for (uint32_t minute = 0; minute < 16; ++minute) {
    send(
        hosts, Feed::mold, {0, 2}, 60 * (minute + 1),
        [](size_t host, uint32_t index) {
          return host == 1 && index % 3 == 1 && index > 100 ? Delays{} : Delays{0};
        },
        60 * minute);
    for (uint32_t second = 60 * minute; second < 60 * (minute + 1); ++second) {
      for (const bool present : {true, false})
        hosts.record(1, second * kSecond + 1 + !present,
                     wire::UdpSocket{.inode = second + 1, .present = present, .age = 1, .port = 53});
      hosts.record(1, second * kSecond + 1, wire::ReceiveCounters{.age = kSecond});
      hosts.run_until((second + 1) * kSecond);
      if (second % 10 == 5) hosts.disconnect(2);
      if (second % 10 == 7) hosts.connect(2);
    }
    hosts.told = {};
    if (minute < 5) early = std::max(early, in_use());
  }
  EXPECT_LE(hosts.update.analysis->inputs.size(), 6U);
  EXPECT_LE(in_use(), early + (50 << 10));
}

}  // namespace
}  // namespace mcscope::test
