// Recognises one stream's feed protocol, and from then on logs its packets by their sequence numbers.
#pragma once

#include <memory>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/options.hpp"
#include "analyzer/digest/feed_summary.hpp"
#include "wire/feeds/recognition.hpp"
#include "wire/feeds/tracker.hpp"

namespace mcscope::analyzer {

// A stream that is followed as one protocol.
class NumberedFeed {
 public:
  explicit NumberedFeed(const wire::feeds::Protocol& protocol) : tracker(protocol) {}

  void add(ArrivalLog& log, Arrival arrival, const wire::feeds::Datagram& datagram);

  std::shared_ptr<const FeedSummary> summary() const;

  wire::feeds::Tracker tracker;
  FrameRef first_gap;
  DelaySampler delays;
  std::vector<Feed::Sample> samples;

 private:
  void add_unusual(ArrivalLog& log, Arrival arrival, const wire::feeds::Step& step);
  void sample(const Arrival& arrival, uint64_t number, const wire::feeds::Datagram& datagram);

  uint32_t sample_mask_ = 0;
  bool numbered_ = false;
};

// Until the protocol is decided the log is as for any stream, and the first packets are kept.
class FeedDigest final : public FeedRecognition {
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

  bool given() const override { return given_; }
  std::shared_ptr<const FeedSummary> summary() const override {
    return numbered_ ? numbered_->summary() : nullptr;
  }
  std::optional<PossibleCounter> counter() const override;
  bool is_deciding() const override { return deciding_ && !numbered_; }
  const wire::feeds::Protocol* likely_protocol() const override {
    return wire::feeds::likely_protocol(openings_);
  }
  bool is_undecided() const override { return !openings_.empty(); }
  std::shared_ptr<const FeedSummary> renumber(const wire::feeds::Protocol& protocol, ArrivalLog& log,
                                              Spool& spool) const override {
    return replay(protocol, log, spool)->summary();
  }

 private:
  std::unique_ptr<NumberedFeed> replay(const wire::feeds::Protocol& protocol, ArrivalLog& log,
                                       Spool& spool) const;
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

// Keeps those that any other point would keep too.
void thin_samples(std::vector<Feed::Sample>& samples, const wire::feeds::Protocol& protocol, size_t most);

// Whether both give each packet the same number.
bool reads_alike(const wire::feeds::Protocol& a, const wire::feeds::Protocol& b);

// An empty log with the markings of another.
ArrivalLog log_like(const ArrivalLog& log, Spool& spool);

}  // namespace mcscope::analyzer
