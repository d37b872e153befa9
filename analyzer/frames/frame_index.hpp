// A finished analysis, looked up by frame.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>

#include "analyzer/frames/journey.hpp"

namespace mcscope::analyzer {

class FrameIndex {
 public:
  struct AtPlace {
    PlaceId place = 0;
    Outcome outcome = Outcome::received;
    Code cause;

    bool operator==(const AtPlace&) const = default;
  };
  // The message that a packet is a copy of.
  struct Sight {
    static constexpr uint32_t kNone = UINT32_MAX;

    uint32_t outcomes = kNone;
    PlaceId place = 0;
    uint64_t message = 0;  // in the stream, from 0; the first, if the packet holds several
  };
  // What became of a message; neighbours share one.
  struct MessageOutcomes {
    StreamId stream = 0;
    std::vector<AtPlace> places;
  };
  // Messages of a feed that did not come to a place, between two packets that did.
  struct Gap {
    uint64_t messages = 0;
    FrameRef after;
  };
  struct Cited {
    const Finding* finding = nullptr;
    const Evidence* evidence = nullptr;
  };

  explicit FrameIndex(std::shared_ptr<const Analysis> analysis);

  const Analysis& analysis() const { return *analysis_; }
  const Sight* sight(FrameRef at) const;
  const MessageOutcomes& outcomes(const Sight& sight) const { return outcomes_[sight.outcomes]; }
  // The feed's own number for a packet's first message.
  std::optional<uint64_t> sequence_number(const Sight& sight) const;
  const Gap* gap_before(FrameRef at) const;
  // Of an extra copy, the first one at that place.
  std::optional<FrameRef> original(FrameRef at) const;
  // Those that the frame shows. Each finding has some frame: failing a better one, its input's first.
  std::span<const Finding* const> findings(FrameRef at) const;
  // Where the frame is part of a finding's case, as the original is of a duplicate's.
  std::span<const Cited> citations(FrameRef at) const;

 private:
  using Key = std::pair<InputId, uint64_t>;

  void add_message(StreamId stream, const MessageRecord& message);
  void add_numbers(StreamId stream, const MessageRecord& message);
  void mark(FrameRef at, const Finding* finding);
  const Finding* finding_of(Code code, StreamId stream, PlaceId place);

  std::shared_ptr<const Analysis> analysis_;
  std::vector<std::vector<Sight>> sights_;  // by input and frame
  std::vector<MessageOutcomes> outcomes_;
  std::vector<bool> marked_;  // by finding
  // By stream and message, where the numbers do not simply go on.
  std::map<std::pair<StreamId, uint64_t>, std::optional<uint64_t>> numbers_;
  std::vector<std::pair<uint64_t, FrameRef>> last_arrivals_;  // by row of the stream that is being added
  absl::flat_hash_map<Key, Gap> gaps_;
  absl::flat_hash_map<Key, FrameRef> originals_;
  absl::flat_hash_map<Key, std::vector<const Finding*>> findings_;
  absl::flat_hash_map<Key, std::vector<Cited>> citations_;
  absl::flat_hash_map<std::tuple<const FindingKind*, StreamId, PlaceId>, const Finding*> found_;
};

}  // namespace mcscope::analyzer
