// What takes a payload's place: zeros, with a feed's numbers and with a few keyed bytes by which the
// analysis tells messages apart as it did before.
#pragma once

#include <map>

#include "analyzer/anonymize/feed_headers.hpp"
#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer::anonymize {

class Filler {
 public:
  Filler(const Analysis& analysis, Aliases& aliases);

  // Whether the analysis made a stream of it, as it does not of a link's chatter.
  bool is_analysed(const wire::Packet& packet) { return treatment_of(packet) != nullptr; }
  // For a multicast packet. Returns the UDP checksum, which is right, wrong or unfinished as the original's
  // was.
  uint16_t fill(const wire::Packet& packet, FrameRef at, Blank out);

 private:
  struct Treatment {
    std::optional<FeedCopier> feed;
    std::optional<size_t> counter;  // where the low byte is of what looks like one
    bool some_cut = false;          // copies have to be compared word by word
  };
  struct Segment {
    uint16_t length = 0;
    std::optional<uint16_t> sum;
  };
  // Group, source, and the QPN or both ports.
  using Sender = std::tuple<Gid, Gid, uint32_t>;

  Treatment* treatment_of(const wire::Packet& packet);
  void mark_words(Bytes payload, Blank out) const;
  uint32_t rekeyed_sum(const wire::Packet& packet, FrameRef at, uint32_t sum);
  uint32_t rekeyed_sum(const wire::Packet& packet, uint32_t length, uint32_t sum);

  Aliases& aliases_;
  absl::flat_hash_map<Sender, Treatment> treatments_;
  std::map<FrameRef, std::vector<Segment>> segments_;  // of the datagrams that an offload joined
  // Their new sums by length, old sum and head, for the copies that a recording holds twice and its log once.
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, uint16_t>, uint32_t> joined_sums_;
};

}  // namespace mcscope::analyzer::anonymize
