// A seeded feed that is long enough for its digests to give up single packets, as several hosts captured it.
#pragma once

#include "tests/support/frames.hpp"

namespace mcscope::test {

enum class FeedKind : uint8_t { roce, roce_to_two_groups, moldudp64, rtp, plain_udp };
constexpr int kFeedKinds = 5;

struct LongFeed {
  FeedKind kind = FeedKind::roce;
  uint32_t packets = 6000;
  bool faults = true;
  bool by_agents = false;   // else by tcpdump
  bool quiet_edges = true;  // captures start, stop and drop only while the sender pauses
  bool even_sizes = false;  // frames of 130 bytes
};

struct FeedCaptures {
  std::vector<std::string> paths;
  std::string story;
};

FeedCaptures write_long_feed(uint64_t seed, const LongFeed& feed, const std::filesystem::path& folder);

}  // namespace mcscope::test
