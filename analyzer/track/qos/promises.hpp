// Learns which priorities are lossless, and which header field sorts frames into them.
#pragma once

#include "analyzer/model/qos.hpp"
#include "analyzer/track/tracker.hpp"
#include "wire/events/qos.hpp"

namespace mcscope::analyzer {

class PromiseTracker {
 public:
  explicit PromiseTracker(size_t points) : points_(points) {}

  void add_pasted(Promise promise) { pasted_.push_back(std::move(promise)); }
  void add_lldp(const Observation& seen);
  void add_dcb(const Observation& seen, const wire::DcbState& state);
  void add_pause(const Observation& seen, uint8_t priority);
  void set_global_pause(PointId point, bool on) { points_[point].global_pause = on; }

  // Fills `network` and `promises`.
  void settle(const Options& options, QosState& state) const;

 private:
  struct Announcement {
    Promise promise;
    bool willing = false;
  };
  struct AtPoint {
    Promise adapter;
    std::map<Mac, Announcement> lldp;  // each sender's last
    Promise pauses;
    bool global_pause = false;

    Promise announced() const;
  };

  std::vector<AtPoint> points_;
  std::vector<Promise> pasted_;
};

}  // namespace mcscope::analyzer
