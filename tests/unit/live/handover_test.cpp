// Feeds that change their sender or lose a line, as a watch tells them.
#include <gmock/gmock.h>

#include "tests/unit/live/live_hosts.hpp"

namespace mcscope::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// A packet of two messages each 20 ms, at h1.
struct Turn {
  uint32_t from = 0;
  uint32_t to = 0;
  uint32_t session_start = 0;
  uint32_t port = 17;
  std::string_view source = "10.0.0.1";
  std::string_view group = "239.1.1.1";
  bool only_heartbeats = false;  // one a second
};

std::vector<std::string> watch(std::initializer_list<Turn> turns) {
  constexpr Duration kStep = 20 * kMillisecond;
  LiveHosts hosts(1, 0, 1);
  uint32_t end = 0;
  for (const Turn& turn : turns) {
    for (uint32_t index = turn.from; index < turn.to; index += turn.only_heartbeats ? 50 : 1) {
      Send send = packet_of(Feed::mold, index - turn.session_start);
      send.qpn = turn.port;
      send.source = gid(std::string(turn.source));
      send.group = gid(std::string(turn.group));
      if (turn.session_start != 0) send.payload[9] = '2';
      if (turn.only_heartbeats) {
        put_be16(&send.payload[18], 0);
        send.payload.resize(20);
      }
      hosts.add(1, index * kStep + kStep / 2, send);
    }
    end = std::max(end, turn.to);
  }
  hosts.run_until(end * kStep);
  EXPECT_EQ(hosts.update.analysis->verdict, analyzer::Verdict::healthy) << hosts.update.analysis->headline;
  return hosts.incidents();
}

TEST(LiveHandover, TheLostStartOfASessionOnANewPortIsToldOnce) {
  EXPECT_THAT(watch({{0, 1000}, {1010, 6000, 1010, 18}}), IsEmpty());
  EXPECT_THAT(watch({{0, 1000}, {1035, 6000, 1010, 18}}), ElementsAre("upstream-loss 50 h1"));
}

TEST(LiveHandover, AStandbyLosesOnlyWhatThePrimaryDidNotDeliver) {
  const Turn waiting{0, 4000, 0, 17, "10.0.0.3", "239.1.1.1", true};
  EXPECT_THAT(watch({{0, 4000}, waiting, {4000, 9000, 0, 17, "10.0.0.3"}}), IsEmpty());
  EXPECT_THAT(watch({{0, 4000}, waiting, {4025, 9000, 0, 17, "10.0.0.3"}}),
              ElementsAre("upstream-loss 50 h1"));
}

TEST(LiveHandover, APrimaryThatComesBackHasNotLostTheStandbysTurn) {
  EXPECT_THAT(watch({{0, 1000}, {1000, 1500, 0, 17, "10.0.0.3"}, {1500, 4000}}), IsEmpty());
  EXPECT_THAT(watch({{0, 1000}, {1000, 1495, 0, 17, "10.0.0.3"}, {1500, 4000}}),
              ElementsAre("upstream-loss 10 h1"));
}

TEST(LiveHandover, ALineKeepsItsPartnerOnANewPort) {
  const Turn other{0, 6000, 0, 17, "10.0.1.1", "239.2.2.2"};
  EXPECT_THAT(watch({other, {0, 1000}, {1000, 6000, 0, 18}}), IsEmpty());
  EXPECT_THAT(watch({other, {0, 1000}, {1000, 2000, 0, 18}, {2005, 6000, 0, 18}}),
              ElementsAre("line-loss 10 h1"));
}

TEST(LiveHandover, ALineThatReturnsWithTheNextSessionIsToldOnce) {
  const Turn next{2000, 7000, 2000, 17, "10.0.1.1", "239.2.2.2"};
  EXPECT_THAT(watch({{0, 2000}, {2000, 7000, 2000}, {0, 2000, 0, 17, "10.0.1.1", "239.2.2.2"}, next}),
              IsEmpty());
  EXPECT_THAT(watch({{0, 2000}, {2000, 7000, 2000}, {0, 1900, 0, 17, "10.0.1.1", "239.2.2.2"}, next}),
              ElementsAre("line-loss 200 h1"));
}

}  // namespace
}  // namespace mcscope::test
