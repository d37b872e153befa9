// What the data's own headers say of the routers on its way: ttl-expired and two-forwarders.
#pragma once

#include <absl/container/flat_hash_map.h>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/ip/neighbours.hpp"
#include "analyzer/domains/ip/state.hpp"

namespace mcscope::analyzer::ip {

class Routers {
 public:
  Routers(const Analysis& analysis, const Signalling& signalling, const Neighbours& neighbours);

  bool ran_out_of_hops(const Misdelivery& message) const;
  bool came_from_two(const Misdelivery& message) const;
  void diagnose(Conclusions& out) const;

 private:
  // The routers between a sender's nearest point and another.
  struct Distance {
    uint32_t routers = 0;
    bool exact = true;  // else there are at least so many
    Evidence evidence;
  };
  struct Crossing {
    FrameRef at;
    uint8_t sent = 0;  // the hop limit
    uint8_t routers = 0;
  };
  using Forwarders = std::pair<const MarkingUse*, const MarkingUse*>;

  std::optional<Distance> distance(const Gid& source, PointId to) const;
  std::optional<Distance> by_unicast(const Gid& source, PointId from, PointId to) const;
  std::optional<Distance> by_subnets(const Gid& source, PointId from, PointId to) const;
  std::optional<Forwarders> forwarders(const Stream& stream, PlaceId place, Time time) const;
  Finding hop_limit_finding(const Tally& lost, const Distance& away) const;
  void diagnose_hop_limits(Conclusions& out) const;
  void diagnose_forwarders(Conclusions& out) const;

  const Analysis& analysis_;
  const Signalling& signalling_;
  const Neighbours& neighbours_;
  std::map<Gid, PointId> nearest_;  // of the senders that have a low hop limit
  absl::flat_hash_map<std::pair<PointId, Gid>, Crossing> by_multicast_;
};

}  // namespace mcscope::analyzer::ip
