// Learns from LLDP which switch port each point is cabled to.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/link/state/link_state.hpp"

namespace mcscope::analyzer {

class NeighbourTracker {
 public:
  void add_lldp(const Observation& seen);
  // Leaves out the points that heard more than one switch port.
  std::map<PointId, SwitchNeighbour> settle(const Analysis& analysis) const;

 private:
  std::map<PointId, std::map<std::pair<Mac, std::string>, SwitchNeighbour>> heard_;  // by sender and its port
};

}  // namespace mcscope::analyzer
