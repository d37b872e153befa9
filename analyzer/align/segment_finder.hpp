// Follows a witness's log along another place's, and finds there the segments of what that place shows as one
// datagram.
#pragma once

#include "analyzer/core/point.hpp"
#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {

class SegmentFinder {
 public:
  struct Found {
    Arrival first;      // it starts as the datagram does
    bool sure = false;  // and is not just one of many that do
    // If `first` is shorter: whether the lengths add up, and whether these are known to be the very segments.
    bool fits = false;
    bool whole = false;
  };

  SegmentFinder(const ArrivalLog& witness, const Clock& clock);

  // `time` is the datagram's on the common clock, and `next` the one after it, if any.
  std::optional<Found> find(const Arrival& datagram, Time time, const Arrival* next);
  // Of what was last found, where it fits.
  const std::vector<Arrival>& segments() const { return segments_; }
  bool heads_differ() const { return heads_differ_; }
  bool bodies_differ() const { return bodies_differ_; }

 private:
  std::optional<Found> try_at(uint64_t index, const Arrival& datagram, const Arrival* next);
  bool starts_differ(const Arrival& a, const Arrival& b) const {
    return a.held == b.held ? bodies_differ_ : heads_differ_;
  }

  const Clock* clock_;
  ArrivalReader arrivals_;
  bool heads_differ_ = true;
  bool bodies_differ_ = true;
  std::vector<Arrival> segments_;
  uint64_t end_ = 0;  // of what try_at() looked at
  uint64_t next_ = 0;
  Duration lag_ = 0;
  bool in_step_ = false;
};

}  // namespace mcscope::analyzer
