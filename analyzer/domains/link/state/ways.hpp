// The links that a stream's packets take to a receiver, and the counters that lie on them.
#pragma once

#include <set>

#include "analyzer/core/fabric_routes.hpp"
#include "analyzer/domains/link/state/link_state.hpp"

namespace mcscope::analyzer {

// One direction of a cable.
struct DirectedLink {
  PortRef from;
  PortRef to;

  auto operator<=>(const DirectedLink&) const = default;
};

// From the sender on. The switches' tables give one link for each step; the cabling alone may leave several.
struct Way {
  std::vector<std::vector<DirectedLink>> steps;

  bool may_use(const DirectedLink& link) const;
};

std::optional<PortRef> fabric_port_of(const Analysis& analysis, PointId point);
// The other end of its cable, if the topology has it.
std::optional<PortRef> peer_of(const Analysis& analysis, const CountedPort& port);
Location location_of(const FabricState& fabric, PortRef port);
// It has a number only where the port's name holds just one, as in swp7.
Location location_of(const wire::LldpSender& sender);
// Whether the port counted this as packets left onto the link, or came off it.
bool counts_on(const LinkState& state, const DropCount& count, const DirectedLink& link);

using DropCounts = std::vector<const DropCount*>;

// It keeps what it has worked out, so each thread needs its own.
class Ways {
 public:
  explicit Ways(const Analysis& analysis);

  std::optional<PortRef> sender_of(const Stream& stream) const;
  // Empty if the topology does not connect them.
  Way between(PortRef sender, PortRef receiver, const Stream& stream, Time time);
  // Those that may have hit the stream's messages on their way to the point within `when`.
  DropCounts counts_on_way(StreamId stream, PointId point, Interval when);

 private:
  std::optional<Way> by_tables(PortRef entry, PortRef receiver, const Stream& stream, Time time);
  Way by_cabling(PortRef entry, PortRef last);

  const Analysis& analysis_;
  const LinkState& state_;
  std::map<std::tuple<uint16_t, PortRef, Time>, Walk> walks_;
  std::map<NodeId, std::vector<uint32_t>> distances_;  // from a switch, by node
};

// A port counts one packet in several counters, so its largest total stands for it.
uint64_t packets_counted(const DropCounts& counts);
// Whether counters that were read for only a part of `when` rose as fast as these messages were lost.
bool keeps_pace(const DropCounts& rises, double lost, Interval when);

}  // namespace mcscope::analyzer
