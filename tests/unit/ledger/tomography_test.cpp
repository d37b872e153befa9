#include "analyzer/attribute/tomography.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "base/host_ranges.hpp"

namespace mcscope::analyzer {
namespace {

class Fabric {
 public:
  Fabric(size_t receivers, uint64_t messages, uint64_t seed)
      : lost_(receivers), messages_(messages), random_(seed) {}

  // Receivers `first` to `end` - 1 lose so many messages that no other link has taken.
  void add_link(size_t first, size_t end, size_t count) {
    while (count > 0) {
      const uint64_t message = 1 + random_() % messages_;
      if (!taken_.insert(message).second) continue;
      add_outage(first, end, {message, message + 1});
      --count;
    }
  }
  void add_outage(size_t first, size_t end, MessageSet::Range range) {
    for (size_t receiver = first; receiver < end; ++receiver) lost_[receiver].push_back(range);
  }
  void add_noise() {
    for (auto& lost : lost_) {
      for (uint64_t message = 1; message <= messages_; ++message) {
        if (random_() % 100 == 0) lost.push_back({message, message + 1});
      }
    }
  }

  // The first receiver, how many there are, and the messages lost, of each link with at least so many.
  std::set<std::array<size_t, 3>> links(size_t least) const {
    std::vector<ReceiverLoss> receivers;
    for (const auto& ranges : lost_) {
      const MessageSet lost(ranges);
      receivers.push_back({lost, MessageSet({{1, messages_ + 1}}) - lost});
    }
    std::set<std::array<size_t, 3>> found;
    for (const LossyLink& link : find_lossy_links(receivers)) {
      if (link.receivers.size() >= least)
        found.insert({link.receivers[0], link.receivers.size(), link.lost.size()});
    }
    return found;
  }

 private:
  std::vector<std::vector<MessageSet::Range>> lost_;
  uint64_t messages_;
  std::mt19937_64 random_;
  std::set<uint64_t> taken_;
};

using Links = std::set<std::array<size_t, 3>>;

TEST(Tomography, NestedLinksKeepTheirOwnCounts) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    Fabric fabric(60, 200, seed);
    fabric.add_link(0, 30, seed);
    fabric.add_link(5, 29, 21 - seed);
    fabric.add_link(40, 44, 1 + seed % 3);
    fabric.add_link(7, 8, 7);
    EXPECT_EQ(fabric.links(1), (Links{{0, 30, seed}, {5, 24, 21 - seed}, {40, 4, 1 + seed % 3}, {7, 1, 7}}))
        << seed;
  }
}

TEST(Tomography, ChanceMakesNoLink) {
  for (uint64_t seed = 1; seed <= 30; ++seed) {
    Fabric fabric(200, std::array{20, 100, 1000}[seed % 3], seed);
    fabric.add_noise();
    EXPECT_EQ(fabric.links(2), Links{}) << seed;
  }
}

TEST(Tomography, ALinkStandsOutFromNoise) {
  for (uint64_t seed = 1; seed <= 10; ++seed) {
    Fabric fabric(100, 2000, seed);
    fabric.add_noise();
    fabric.add_link(10, 50, 2 + seed);
    EXPECT_EQ(fabric.links(2), (Links{{10, 40, 2 + seed}})) << seed;
  }
}

TEST(Tomography, OutagesThatOnlyOverlapAreApart) {
  Fabric fabric(2, 1000, 1);
  fabric.add_outage(0, 1, {100, 400});
  fabric.add_outage(1, 2, {300, 600});
  EXPECT_EQ(fabric.links(1), (Links{{0, 1, 300}, {1, 1, 300}}));
}

TEST(Tomography, OneThatGetsNothingIsBehindNoOthersLink) {
  Fabric fabric(5, 100, 1);
  fabric.add_link(0, 3, 5);
  fabric.add_outage(4, 5, {1, 101});
  EXPECT_EQ(fabric.links(1), (Links{{0, 3, 5}, {4, 1, 100}}));
}

TEST(HostRanges, AreWrittenAsClusterToolsDo) {
  EXPECT_EQ(hosts_text({"h2", "h3"}), "h2 and h3");
  EXPECT_EQ(hosts_text({"n003", "n001", "n002", "n041", "login"}), "login and n[001-003,041]");
  EXPECT_EQ(hosts_text({"n8", "n9", "n10", "n11"}), "n[8-11]");
  EXPECT_EQ(hosts_text({"n1:ib0", "n2:ib0", "n3:ib0"}), "n[1-3]:ib0");
}

}  // namespace
}  // namespace mcscope::analyzer
