// The analysis's hot path: from a multicast packet to an arrival in its stream's log.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "analyzer/core/options.hpp"
#include "analyzer/digest/digest.hpp"
#include "analyzer/digest/flow_cache.hpp"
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

// What logging a stream's packets needs. The first cache line serves nearly all of them.
struct alignas(64) StreamEntry {
  StreamDigest* digest = nullptr;
  FeedDigest* feed = nullptr;  // null once it is known to have no protocol
  uint64_t hash = 0;
  std::optional<uint32_t> staged_as;
  bool udp = false;
  bool had_good_icrc = false;
  PayloadChecker checker;
};

class StreamDigester {
 public:
  StreamDigester(Digest& digest, const Options& options, Spool& spool)
      : digest_(digest), options_(options), spool_(spool) {}

  // Where a whole message goes, and with it the rest of its flow. `interface` tells apart the devices of one
  // point.
  LogTarget target_of(const wire::Packet& packet, Time time, FrameRef at, uint32_t interface);
  void add(const LogTarget& target, const DecodedMessage& message, Time time, FrameRef at);
  // A datagram arrives with its last missing fragment.
  void add_fragment(const wire::Packet& packet, const wire::Frame& frame, Time time, FrameRef at,
                    uint32_t interface);
  void add(const wire::MessageBatch& batch, Time time, FrameRef at);
  // While this is on, the logs may lack their newest arrivals.
  void allow_staging(bool allowed) {
    may_stage_ = allowed;
    if (!allowed) flush();
  }
  void flush() { staging_.flush(); }

 private:
  static constexpr size_t kStayInCache = 256;  // streams

  StreamEntry* new_entry(const StreamKey& key, const wire::Packet& packet);
  StreamDigest* new_stream(const StreamKey& key, PlaceKind kind, const Gid& mgid, uint16_t mlid);

  Digest& digest_;
  const Options& options_;
  Spool& spool_;
  Staging staging_;
  bool may_stage_ = false;
  std::pmr::monotonic_buffer_resource entries_memory_;
  absl::flat_hash_map<StreamKey, StreamEntry*> entries_;  // null for one that is left out
  std::map<std::tuple<StreamKey, bool, uint32_t, uint32_t>, StreamDigest*> program_streams_;
};

}  // namespace mcscope::analyzer
