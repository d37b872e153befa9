// Folds pause frames, CNPs and their counters into stretches of time, and tells storms from ordinary pauses.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/qos/state/qos.hpp"
#include "wire/counter_names.hpp"

namespace mcscope::analyzer {

class BackpressureTracker {
 public:
  // Switches' and adapters' watchdogs call a class stuck after about this long.
  static constexpr Duration kStormLength = 100 * kMillisecond;

  explicit BackpressureTracker(const Analysis& analysis) : analysis_(analysis) {}

  void set_link_speed(PointId point, uint64_t bits_per_second) { speeds_[point] = bits_per_second; }
  void add_pause(const Observation& seen, std::optional<uint8_t> priority, uint16_t quanta);
  void add_cnp(const Observation& seen);
  void add_counter(const Observation& seen, const wire::CounterMeaning& meaning, uint64_t rise,
                   Interval when);

  std::vector<Backpressure> settle();

 private:
  // One class of one port in one direction, in slices of kStormLength or of one reading of the counters.
  struct Lane {
    std::vector<Backpressure> slices;
    Time paused_until = kAlways;
  };
  using Key = std::tuple<PointId, Backpressure::Kind, wire::Direction, std::optional<uint8_t>, bool>;

  Lane& lane_for(const Backpressure& slice);
  Backpressure slice_at(const Observation& seen, Backpressure::Kind kind) const;
  Lane& count_frame(const Backpressure& frame);

  const Analysis& analysis_;
  std::map<PointId, uint64_t> speeds_;
  std::map<Key, Lane> lanes_;
};

// Adds the rises of InfiniBand's PortXmitWait.
void add_transmit_waits(const Analysis& analysis, QosState& state);
// Whether the backpressure is at the stream's sender or at `point`, and concerns its priority.
bool holds_up(const Analysis& analysis, const Backpressure& pressure, StreamId stream, PointId point);

}  // namespace mcscope::analyzer
