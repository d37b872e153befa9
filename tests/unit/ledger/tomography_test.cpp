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
      : lost_(receivers), unwatched_(receivers), messages_(messages), random_(seed) {}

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
  void leave_unwatched(size_t first, size_t end, MessageSet::Range range) {
    for (size_t receiver = first; receiver < end; ++receiver) unwatched_[receiver].push_back(range);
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
    const MessageSet all({{1, messages_ + 1}});
    for (size_t receiver = 0; receiver < lost_.size(); ++receiver) {
      const MessageSet watched = all - MessageSet(unwatched_[receiver]);
      const MessageSet lost(lost_[receiver]);
      receivers.push_back({watched & lost, watched - lost});
    }
    std::vector<LossyLink> lossy = find_lossy_links(receivers);
    merge_unwitnessed(lossy, receivers, [&](const LossyLink&) { return MessageSet(all); });
    std::set<std::array<size_t, 3>> found;
    for (const LossyLink& link : lossy) {
      if (link.receivers.size() >= least)
        found.insert({link.receivers[0], link.receivers.size(), link.lost.size()});
    }
    return found;
  }

 private:
  std::vector<std::vector<MessageSet::Range>> lost_;
  std::vector<std::vector<MessageSet::Range>> unwatched_;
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

TEST(Tomography, CapturesOfDifferentLengthsMakeNoLink) {
  for (uint64_t seed = 1; seed <= 30; ++seed) {
    Fabric fabric(40, 1000, seed);
    fabric.add_link(0, 20, 40);
    for (size_t receiver = 0; receiver < 40; ++receiver) {
      const uint64_t late = receiver * 7 * seed % 20;
      fabric.leave_unwatched(receiver, receiver + 1, {1, 1 + late * 15});
      fabric.leave_unwatched(receiver, receiver + 1, {1001 - (receiver + seed) % 20 * 15, 1001});
    }
    EXPECT_EQ(fabric.links(1), (Links{{0, 20, 40}})) << seed;
  }
}

TEST(Tomography, WhatOneAloneWasWatchedForGoesToTheLinkThatLosesMore) {
  for (const uint64_t own : {0, 2, 30}) {
    Fabric fabric(4, 1000, 1);
    fabric.leave_unwatched(1, 4, {1, 500});
    fabric.add_outage(0, 1, {100, 107});
    fabric.add_outage(0, 4, {600, 613});
    fabric.add_outage(0, 1, {800, 800 + own});
    Links expected{{0, 4, own < 13 ? 20U : 13U}};
    if (own != 0) expected.insert({0, 1, own < 13 ? own : own + 7});
    EXPECT_EQ(fabric.links(1), expected) << own;
  }
}

TEST(Tomography, OutagesThatAreNearlyTheSameAreOneLink) {
  for (const size_t receivers : {2, 4, 40}) {
    Fabric fabric(receivers, 1000, 1);
    for (size_t i = 0; i < receivers; ++i) fabric.add_outage(i, i + 1, {300 - i, 400 + 2 * i});
    EXPECT_EQ(fabric.links(2), (Links{{0, receivers, 100}})) << receivers;
  }
}

TEST(Tomography, AShortOutageWithinALongOneIsApart) {
  Fabric fabric(2, 10000, 1);
  fabric.add_outage(0, 1, {100, 400});
  fabric.add_outage(1, 2, {200, 220});
  EXPECT_EQ(fabric.links(1), (Links{{0, 1, 300}, {1, 1, 20}}));
}

TEST(Tomography, AmongManyOutagesANearPairIsChance) {
  Fabric fabric(20, 1000, 1);
  for (size_t i = 0; i < 19; ++i) fabric.add_outage(i, i + 1, {10 + 50 * i, 36 + 50 * i});
  fabric.add_outage(19, 20, {13, 33});
  EXPECT_EQ(fabric.links(2), Links{});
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
