// Follows a witness's log along another place's, and finds there the segments of what that place shows as one
// datagram.
#pragma once

#include "analyzer/core/point.hpp"
#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {

// A segment is recognised by its head.
constexpr uint16_t kLeastSegment = wire::Fingerprint::kHeadBytes;

// Calls `visit` with each packet from `begin` on and the one after it, until that returns false.
template <class Visit>
void for_each_packet(const ArrivalLog& log, uint64_t begin, Visit visit) {
  ArrivalReader arrivals(log);
  std::optional<Arrival> held;
  for (uint64_t index = begin; index < log.size(); ++index) {
    const Arrival arrival = arrivals[index];
    if (arrival.continues_packet()) continue;
    if (held && !visit(*held, &arrival)) return;
    held = arrival;
  }
  if (held) visit(*held, nullptr);
}

struct TimedLog {
  const ArrivalLog& log;
  const Clock& clock;
};

// Sampling reads much of the log, so all who follow it share one.
struct Witness : TimedLog {
  explicit Witness(TimedLog timed);

  bool heads_differ;
  bool bodies_differ;
};

class SegmentFinder {
 public:
  struct Found {
    Arrival first;      // it starts as the datagram does
    bool sure = false;  // and is not just one of many that do
    // If `first` is shorter: whether the lengths add up, and whether these are known to be the very segments.
    bool fits = false;
    bool whole = false;
    bool weak = false;  // only 16 bits speak for it: a head, an IP ID or a sum
  };

  explicit SegmentFinder(const Witness& witness);

  // `time` is the datagram's on the common clock, and `next` the one after it, if any.
  std::optional<Found> find(const Arrival& datagram, Time time, const Arrival* next);
  // The next datagram may be much later than the last. From then on it skims: it finds only what is in order.
  void skip_ahead() {
    in_step_ = false;
    skims_ = true;
  }
  // Of what was last found, where it fits.
  const std::vector<Arrival>& segments() const { return segments_; }
  bool heads_differ() const { return heads_differ_; }
  bool bodies_differ() const { return bodies_differ_; }
  // Whether so many weak finds of shorter arrivals are more than chance would have brought.
  bool beyond_chance(uint64_t weak_finds) const;

 private:
  std::optional<Found> try_at(uint64_t index, const Arrival& datagram, const Arrival* next, bool in_order);
  bool starts_differ(const Arrival& a, const Arrival& b) const {
    return a.held == b.held ? bodies_differ_ : heads_differ_;
  }
  bool is_start_of(const Arrival* datagram, const Arrival& arrival) const {
    return datagram != nullptr && same_start(*datagram, arrival) && starts_differ(*datagram, arrival);
  }

  const Clock* clock_;
  ArrivalReader arrivals_;
  bool heads_differ_;
  bool bodies_differ_;
  std::vector<Arrival> segments_;
  uint64_t end_ = 0;  // of what try_at() looked at
  uint64_t next_ = 0;
  uint64_t matched_end_ = 0;  // `next_` may be further on, by the time alone
  uint64_t weak_tries_ = 0;
  Duration lag_ = 0;
  bool in_step_ = false;
  bool skims_ = false;
};

}  // namespace mcscope::analyzer
