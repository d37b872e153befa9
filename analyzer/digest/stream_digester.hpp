// The analysis's hot path: from a multicast packet to an arrival in its stream's log.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "analyzer/core/options.hpp"
#include "analyzer/digest/decoded_frame.hpp"
#include "analyzer/digest/digest.hpp"
#include "analyzer/digest/payload_checks.hpp"
#include "analyzer/digest/staging.hpp"
#include "wire/events/delivery.hpp"

namespace mcscope::analyzer {

// For all points together, and so for each recording.
constexpr size_t kMaxStreams = 200'000;

// Throws if one more stream would pass that limit.
void check_stream_count(size_t streams);
// Chatter such as mDNS, unless the options name it.
bool is_left_out(const Options& options, const StreamKey& key, const Gid& mgid, uint16_t mlid);

class FeedDigest;

class StreamDigester {
 public:
  static constexpr size_t kPrefetched = 64;

  StreamDigester(Digest& digest, const Options& options, Spool& spool)
      : digest_(digest), options_(options), spool_(spool) {}

  // Multicast data, or a UD QP's unicast. `interface` tells apart the devices of one point.
  void add(const DecodedFrame& decoded, const wire::Frame& frame, Time time, FrameRef at,
           uint32_t interface) {
    if (decoded.packet.is_fragment()) return add_fragment(decoded.packet, frame, time, at, interface);
    add_whole(decoded, time, at, interface);
  }
  void add(const wire::MessageBatch& batch, Time time, FrameRef at);
  // Asks for the memory that adding these will need, for kPrefetched at most.
  void prefetch(std::span<const DecodedFrame> frames);
  // While this is on, the logs may lack their newest arrivals.
  void allow_staging(bool allowed) {
    may_stage_ = allowed;
    if (!allowed) flush();
  }
  void flush() { staging_.flush(); }

 private:
  static constexpr size_t kStayInCache = 256;  // streams

  // Enough of a Marking to notice cheaply that it is the same as the last.
  using PackedMarking = std::array<uint64_t, 4>;

  struct Entry {
    StreamKey key;
    uint8_t last_marking_index = 0;
    bool had_good_icrc = false;
    StreamDigest* stream_digest = nullptr;  // null for a stream that is left out
    PackedMarking last_marking{~uint64_t{0}};
    std::optional<uint32_t> staged_as;
    FeedDigest* feed = nullptr;  // null once it is known to have no protocol
    PayloadChecker checker;
  };

  void add_fragment(const wire::Packet& packet, const wire::Frame& frame, Time time, FrameRef at,
                    uint32_t interface);
  void add_whole(const DecodedFrame& decoded, Time time, FrameRef at, uint32_t interface);
  Entry& entry_of(const DecodedFrame& decoded);
  Entry& find_entry(const DecodedFrame& decoded);
  Entry& new_entry(uint64_t hash, const wire::Packet& packet);
  StreamDigest* new_stream(const StreamKey& key, PlaceKind kind, const Gid& mgid, uint16_t mlid);

  Digest& digest_;
  const Options& options_;
  Spool& spool_;
  Staging staging_;
  bool may_stage_ = false;
  std::vector<Entry> entries_;
  // By the stream's hash, which keeps the table small, or else by the next value that was free.
  absl::flat_hash_map<uint64_t, uint32_t> entry_indexes_;
  std::array<Entry*, 1024> recent_{};  // by hash
  std::map<std::tuple<StreamKey, bool, uint32_t, uint32_t>, StreamDigest*> program_streams_;
};

}  // namespace mcscope::analyzer
