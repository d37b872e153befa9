// What one agent, or one interface of another tool's file, recorded.
#pragma once

#include <deque>
#include <map>

#include "analyzer/core/point.hpp"
#include "analyzer/digest/arrival_log.hpp"
#include "analyzer/digest/reassembly.hpp"
#include "analyzer/digest/stream_key.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::analyzer {

class FeedRecognition;

// What the clock samplers know a message by.
inline uint64_t sample_id(uint64_t stream_hash, bool by_content, const Arrival& arrival) {
  return mix(stream_hash, by_content ? uint64_t{arrival.body} << 16 | arrival.ip_id : arrival.number);
}

// Keeps a bounded choice of messages that depends only on the messages, so that all points choose the same
// ones.
class ClockSampler {
 public:
  struct Sample {
    uint64_t id;
    Arrival arrival;
  };

  void offer(uint64_t id, const Arrival& arrival) {
    if ((id & mask_) == 0) keep(id, arrival);
  }
  // A power of two.
  void thin_to_one_in(uint64_t count);
  const std::vector<Sample>& samples() const { return samples_; }

 private:
  static constexpr size_t kMost = 4096;

  void keep(uint64_t id, const Arrival& arrival);

  uint64_t mask_ = 0;
  std::vector<Sample> samples_;
};

// One stream at one of the recording's places.
struct StreamDigest {
  StreamKey stream;
  PlaceKind kind = PlaceKind::wire;
  uint32_t pid = 0;
  uint32_t qpn = 0;
  ArrivalLog log;
  uint64_t kept = 0;  // how many of the log's arrivals it had when the watermark last moved
  Gid ipoib_mgid;
  Gid ipoib_source_gid;
  std::shared_ptr<const FeedRecognition> feed;  // null with --sequence none, and for a program's stream
};

// Times are on the point's own clock.
struct Digest {
  explicit Digest(Spool& spool) : control(spool) {}

  InputId input = 0;
  std::vector<uint32_t> interfaces;
  std::string interface_name;
  std::string label;  // the name in its interfaces' description, which names the point if no record does
  std::optional<wire::CaptureStart> start;  // absent in another tool's file
  std::vector<wire::PortAddress> addresses;
  Interval frames{kForever, kAlways};   // from the first to the last
  Interval vouched{kForever, kAlways};  // what the file itself says of when it was on
  bool closed = false;                  // it has its final record
  std::vector<BlindInterval> blind;
  std::optional<uint64_t> drops;
  bool carries_rdma = false;
  bool ipoib_device = false;
  std::vector<BlindInterval> unreadable;  // frames that could not be read far enough to tell what they were
  bool records_lost = false;              // event records were cut or damaged
  bool only_tapped = true;                // no frame came from a wire

  std::deque<StreamDigest> streams;
  Reassembly fragments;
  ChunkLog control;
  ClockSampler data_samples;
  ClockSampler control_samples;
  // Senders of packets that were marked as outgoing.
  std::map<Mac, std::vector<Gid>> outgoing;

  wire::Vantage vantage() const { return start ? start->vantage : wire::Vantage::wire; }
  Interval watched() const;
  // Offers a join or an SA MAD to the control samples.
  void sample_control(const wire::Packet& packet, Time time);
  // Whether a frame that is stamped in the past was here before, as where overlapping cuts are joined.
  bool has_recorded(const wire::Packet& packet, Time time) const;
};

}  // namespace mcscope::analyzer
