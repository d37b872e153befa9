// Learns which priorities are lossless, and which header field sorts frames into them.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/qos/state/qos.hpp"
#include "wire/events/qos.hpp"

namespace mcscope::analyzer {

class PortQosTracker {
 public:
  explicit PortQosTracker(size_t points) : points_(points) {}

  void add_pasted(PortQos port_qos) { pasted_.push_back(std::move(port_qos)); }
  void add_lldp(const Observation& seen);
  void add_dcb(const Observation& seen, const wire::DcbState& state);
  void add_pause(const Observation& seen, uint8_t priority);
  void set_global_pause(PointId point, bool on) { points_[point].global_pause = on; }

  // Fills `network` and `promises`.
  void settle(const Options& options, QosState& state) const;

 private:
  struct Announcement {
    PortQos port_qos;
    bool willing = false;
  };
  struct AtPoint {
    PortQos adapter;
    std::map<Mac, Announcement> lldp;  // each sender's last
    PortQos pauses;
    bool global_pause = false;

    PortQos announced() const;
  };

  std::vector<AtPoint> points_;
  std::vector<PortQos> pasted_;
};

}  // namespace mcscope::analyzer
