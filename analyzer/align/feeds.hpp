// Each recording recognised its feeds alone. This makes them agree on how each stream's messages are told
// apart.
#pragma once

#include <deque>
#include <map>

#include "analyzer/core/analysis.hpp"
#include "analyzer/core/feed.hpp"
#include "analyzer/digest/digest.hpp"

namespace mcscope::wire::feeds {
struct Protocol;
}

namespace mcscope::analyzer {

// One recording's part of a stream at a place.
struct StreamPart {
  const StreamDigest* stream_digest;
  PlaceId place;
};

class FeedNumbering {
 public:
  // Replaces the parts whose logs must change by others, which last as long as this does. The `places` were
  // also watched in the seams between a capture's parts.
  void settle(std::vector<StreamPart>& parts, const std::vector<Place>& places, Spool& spool);

  // Sets the stream's feed or possible counter, on the common clock. Returns whether its numbered logs hold
  // the feed's numbers, and warns where --sequence did not fit.
  bool describe(const StreamKey& key, Stream& stream, Analysis& analysis) const;

 private:
  struct Member;
  struct Settled {
    std::optional<Feed> feed;  // on the points' own clocks
    std::optional<PossibleCounter> counter;
    bool numbered = false;
    std::string_view misfit;  // of a --sequence field
  };

  void join_ports(std::vector<Member>& members);
  void settle_stream(std::span<Member> members, std::vector<StreamPart>& more);
  void keep_numbers(std::span<Member> members, std::vector<StreamPart>& more);
  void replay(Member& member, const wire::feeds::Protocol& protocol);
  StreamDigest& own(Member& member);

  const std::vector<Place>* places_ = nullptr;
  Spool* spool_ = nullptr;
  std::deque<StreamDigest> rewritten_;
  std::map<StreamKey, Settled> settled_;
};

}  // namespace mcscope::analyzer
