// Sets each flow's markings beside what its sender asked for and what the ports promise.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/qos/state/qos.hpp"
#include "wire/events/program.hpp"

namespace mcscope::analyzer {

class FlowTracker {
 public:
  explicit FlowTracker(const Analysis& analysis) : analysis_(analysis) {}

  void add_unicast(const Observation& seen);
  void add_handle(const Observation& seen, const wire::AddressHandle& handle);

  // Fills `flows`, from the state's settings and GID tables.
  void settle(QosState& state) const;

 private:
  struct Handle {
    Time made = 0;
    uint32_t pid = 0;
    Asked asked;
  };
  using UnicastKey = std::tuple<Gid, Gid, uint32_t>;  // source, destination and its QPN

  Asked asked_for(const Stream& stream) const;
  void add_flow(FlowPriority flow, const std::vector<Stream::Sighting>& sightings,
                std::optional<PointId> sender, QosState& state) const;

  const Analysis& analysis_;
  std::map<UnicastKey, std::vector<Stream::Sighting>> unicast_;
  std::map<std::pair<Gid, Gid>, std::vector<Handle>> handles_;  // by source and MGID
};

// The priority that the stream has at a point, or else where it was first seen.
std::optional<uint8_t> priority_at(const QosState& state, StreamId stream, PointId point);

}  // namespace mcscope::analyzer
