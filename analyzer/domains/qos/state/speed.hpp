// A stream's throughput, cut into phases in which the same receivers were attached.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// How many receivers a group had. A QP that is attached but completes nothing does not drain its queue.
struct Receivers {
  uint32_t local = 0;  // QPs on the sender's own port
  uint32_t local_draining = 0;
  uint32_t remote = 0;  // QPs elsewhere; a port without recorded QPs counts as one
  uint32_t remote_idle = 0;

  uint32_t total() const { return local + remote; }
  auto operator<=>(const Receivers&) const = default;
};

struct SpeedPhase {
  StreamId stream = 0;
  Interval when;
  Receivers receivers;
  // Means over the steps of Stream::throughput that lie within it.
  double bytes_per_second = 0;
  double messages_per_second = 0;
  bool steady = false;  // most of it is near the mean
  FrameRef began;       // the attach or join that began it, if one did
};

// Phases too short to measure are left out, as are the steps in which the sender's recording was blind.
std::vector<SpeedPhase> speed_phases(const Analysis& analysis, StreamId stream);

Interval interval_of(const Series& series, size_t step);
double per_second(uint64_t amount, const Series& series);
double median_of(std::vector<double> values);

// Over the steps in which something arrived.
struct DelayRange {
  Duration least = 0;
  Duration median = 0;
  Duration most = 0;
  Duration uncertainty = 0;
};
// Nothing where nothing arrived within `when`, or the place's clock is not aligned with the sender's.
std::optional<DelayRange> delay_range(const Analysis& analysis, const Row& row, Interval when = {});

// "1 draining and 1 idle on the sender's port, 2 elsewhere"
std::string receivers_text(const Receivers& receivers);

}  // namespace mcscope::analyzer
