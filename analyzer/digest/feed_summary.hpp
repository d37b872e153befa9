// What one recording found out about a stream's feed protocol: all that the later stages need, and no
// payload.
#pragma once

#include <memory>

#include "analyzer/core/feed.hpp"
#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {

// Of a stream that was followed as one protocol.
struct FeedSummary {
  wire::feeds::Protocol protocol;
  wire::feeds::Tally tally;
  bool counts_up = false;  // as the Tracker judges
  bool convincing = false;
  FrameRef first_gap;
  std::vector<wire::feeds::HeapGap> heap_gaps;
  std::vector<wire::feeds::Pause> suspected_outages;
  wire::feeds::ContinuityCounters counters;
  DelaySampler delays;
  std::vector<Feed::Sample> samples;
};

// Made from the packets, or read from a stored digest.
class FeedRecognition {
 public:
  virtual ~FeedRecognition() = default;

  // Whether the user named the protocol.
  virtual bool given() const = 0;
  // Null unless the log holds the feed's numbers.
  virtual std::shared_ptr<const FeedSummary> summary() const = 0;
  virtual std::optional<PossibleCounter> counter() const = 0;

  bool found_nothing() const { return !given() && !is_undecided() && !counter() && !summary(); }
  // Further packets may still change the log's earlier arrivals.
  virtual bool is_deciding() const { return false; }

  // For a stream that is too short to be decided: the protocol that its few packets fit, or null.
  virtual const wire::feeds::Protocol* likely_protocol() const = 0;
  virtual bool is_undecided() const = 0;
  // Numbers those packets, as if the protocol had been known from the start. Null if it cannot.
  virtual std::shared_ptr<const FeedSummary> renumber(const wire::feeds::Protocol& protocol, ArrivalLog& log,
                                                      Spool& spool) const = 0;
};

}  // namespace mcscope::analyzer
