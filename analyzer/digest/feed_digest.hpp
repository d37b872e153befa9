// Recognises one stream's feed protocol, and from then on logs its packets by their sequence numbers.
#pragma once

#include <memory>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/options.hpp"
#include "analyzer/digest/arrival.hpp"
#include "wire/feeds/recognition.hpp"
#include "wire/feeds/tracker.hpp"

namespace mcscope::analyzer {

// A stream that is followed as one protocol.
class NumberedFeed {
 public:
  explicit NumberedFeed(const wire::feeds::Protocol& protocol) : tracker(protocol) {}

  void add(ArrivalLog& log, Arrival arrival, const wire::feeds::Datagram& datagram);

  wire::feeds::Tracker tracker;
  FrameRef first_gap;
  DelaySampler delays;
  std::vector<Feed::Sample> samples;

 private:
  void add_unusual(ArrivalLog& log, Arrival arrival, const wire::feeds::Step& step);
  void sample(const Arrival& arrival, uint64_t number, const wire::feeds::Datagram& datagram);
  uint32_t sample_key(uint64_t number, uint32_t content) const;

  uint32_t sample_mask_ = 0;
  bool numbered_ = false;
};

// Until the protocol is decided the log is as for any stream, and the first packets are kept.
class FeedDigest {
 public:
  explicit FeedDigest(bool finds_counters);
  // For a protocol that the user named.
  FeedDigest(const wire::feeds::Protocol& protocol, ArrivalLog& log);

  // Logs the arrival. False if the stream has no known protocol, and need not be shown again.
  bool add(ArrivalLog& log, const Arrival& arrival, const wire::feeds::Datagram& datagram, Spool& spool) {
    if (!numbered_) return add_undecided(log, arrival, datagram, spool);
    numbered_->add(log, arrival, datagram);
    return true;
  }

  const NumberedFeed* numbered() const { return numbered_.get(); }
  bool given() const { return given_; }
  bool found_nothing() const { return !numbered_ && !given_ && !is_undecided() && !counter(); }
  std::optional<PossibleCounter> counter() const;

  // For a stream that ended undecided: the protocol that its few packets fit, or null.
  const wire::feeds::Protocol* likely_protocol() const { return wire::feeds::likely_protocol(openings_); }
  bool is_undecided() const { return !openings_.empty(); }
  // Numbers the packets that were kept, as if the protocol had been known from the start.
  std::unique_ptr<NumberedFeed> replay(const wire::feeds::Protocol& protocol, ArrivalLog& log,
                                       Spool& spool) const;

 private:
  bool add_undecided(ArrivalLog& log, const Arrival& arrival, const wire::feeds::Datagram& datagram,
                     Spool& spool);
  void decide(ArrivalLog& log, Spool& spool);

  std::unique_ptr<NumberedFeed> numbered_;
  std::vector<wire::feeds::Opening> openings_;  // empty until a packet fits some protocol
  std::unique_ptr<wire::feeds::CounterFinder> finder_;
  uint8_t unfitting_ = 0;  // packets before those
  bool deciding_ = true;
  bool finding_ = false;
  bool given_ = false;
};

// For a stream's first packet and its empty log; null if no number is to be looked for. `streams` counts
// those so far.
std::shared_ptr<FeedDigest> feed_digest_for(const wire::Packet& packet, const Options& options,
                                            size_t streams, ArrivalLog& log);

// An empty log with the markings of another.
ArrivalLog log_like(const ArrivalLog& log, Spool& spool);

}  // namespace mcscope::analyzer
