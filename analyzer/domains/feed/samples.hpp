// Compares two feeds by their sampled packets. Both must have been seen at some place.
#pragma once

#include "analyzer/core/feed.hpp"
#include "analyzer/core/ledger.hpp"

namespace mcscope::analyzer {

inline const Feed::AtPlace& best_sampled(const Stream& stream, const Stream& other) {
  const auto rank = [&](const Feed::AtPlace& at) {
    return std::pair(other.feed->at(at.place) != nullptr, at.samples.size());
  };
  return *std::ranges::max_element(stream.feed->places, {}, rank);
}

inline bool same_message(const Feed::Sample& a, const Feed::Sample& b) {
  return a.content == b.content || (a.message != 0 && a.message == b.message);
}

// Whether they have numbers in common, and under none of them the same message.
inline bool contradict(const Stream& a, const Stream& b) {
  const std::vector<Feed::Sample>& others = best_sampled(b, a).samples;
  bool shared = false;
  for (const Feed::Sample& ours : best_sampled(a, b).samples) {
    for (const Feed::Sample& theirs : others) {
      if (ours.number != theirs.number) continue;
      if (same_message(ours, theirs)) return false;
      shared = true;
    }
  }
  return shared;
}

}  // namespace mcscope::analyzer
