// Learns which priorities are lossless, and which header field sorts frames into them: by port and over time.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/core/history.hpp"
#include "analyzer/domains/qos/text/formats.hpp"
#include "wire/events/qos.hpp"

namespace mcscope::analyzer {

class PortQosTracker {
 public:
  explicit PortQosTracker(const Analysis& analysis) : analysis_(analysis), points_(analysis.points.size()) {}

  void add_pasted(PastedQos pasted, const TextInput& text);
  void add_lldp(const Observation& seen);
  void add_dcb(const Observation& seen, const wire::DcbState& state);
  void add_pause(const Observation& seen, uint8_t priority);
  void set_global_pause(const Observation& seen, bool on) {
    points_[seen.point].global_pause.set(seen.time, seen.at, on);
  }

  std::vector<QosSettings> settle() const;

 private:
  struct Announcement {
    PortQos port_qos;
    bool willing = false;

    bool operator==(const Announcement&) const = default;
  };
  struct AtPoint {
    History<PortQos> adapter;
    std::map<Mac, History<Announcement>> lldp;  // by sender
    PortQos pauses;
    History<bool> global_pause;

    PortQos announced(Time time) const;
  };
  struct PastedPort {
    std::vector<PointId> points;
    bool is_nobodys = false;  // it names no host that was captured, and so stands for all
    History<PortQos> settings;
  };
  using PastedKey = std::tuple<std::string, std::string, InputId, size_t>;  // host and netdev first

  QosSettings settings_at(Time time) const;

  const Analysis& analysis_;
  std::vector<AtPoint> points_;
  std::map<PastedKey, PastedPort> pasted_;
  std::shared_ptr<const Origin> last_origin_;
};

}  // namespace mcscope::analyzer
