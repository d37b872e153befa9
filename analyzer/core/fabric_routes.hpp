// Where the switches' multicast tables take a packet.
#pragma once

#include "analyzer/core/fabric.hpp"

namespace mcscope::analyzer {

// Why the switches do not reach a port.
struct RouteGap {
  Gid member;
  PortRef lacking;     // the switch port that should be in the entry
  bool exact = false;  // else only the switch is known: the member's, which nothing leads to
  bool link_down = false;
  std::string text;  // "leaf1 lacks port 2 for MLID 0xc001"
  FrameRef at;
};

// Whether each member's packets reach each receiving member, once.
struct RouteCheck {
  std::vector<RouteGap> gaps;  // one for each member that some other cannot reach
  std::vector<PortRef> cycle;
  std::vector<NodeId> unknown;
  bool followed = false;  // enough was known to tell
};

// Where the switches take a packet that enters the fabric at one port.
struct Walk {
  struct Hop {
    PortRef in;                    // where it enters a switch
    std::optional<size_t> parent;  // the hop before
  };

  std::vector<Hop> hops;                                   // each switch once
  absl::flat_hash_map<uint64_t, size_t> arrivals;          // port GUID to the hop that delivers there
  std::vector<std::pair<size_t, PortRef>> second_entries;  // a hop, and its port that leads to a switch again
  std::vector<NodeId> unknown;  // switches on the way whose table or cabling is unknown
  bool one_way = false;         // some link that it took carries nothing back
};

// The switch port that an adapter's port is cabled to.
std::optional<PortRef> entry_of(const FabricState& fabric, const Gid& gid);
// `entry` is the switch's port.
Walk walk_route(const FabricState& fabric, uint16_t mlid, PortRef entry, Time time);

// Nothing if the walk reaches the member, or if that cannot be told.
std::optional<RouteGap> route_gap(const FabricState& fabric, uint16_t mlid, const Walk& walk,
                                  const Gid& member, Time time);
// The switch ports around the walk's first cycle, each leading to the next one's switch.
std::vector<PortRef> route_cycle(const FabricState& fabric, const Walk& walk);

RouteCheck check_route(const FabricState& fabric, uint16_t mlid,
                       const std::vector<const MemberPeriod*>& members, Time time);

// A group's multicast tree, for drawing.
struct MulticastTree {
  struct Link {
    enum class State : uint8_t { ok, broken, looping };

    PortRef from;  // a switch's port
    PortRef to;
    State state = State::ok;
  };

  uint16_t mlid = 0;
  std::vector<Link> links;  // each cable once: those in the entries, and the members' own
  std::vector<RouteGap> gaps;
  std::vector<PortRef> cycle;
  std::vector<NodeId> unknown;  // switches whose tables were not seen
};

// Without links if the group has no MLID at that time.
MulticastTree multicast_tree(const FabricState& fabric, const FabricGroup& group, Time time);

}  // namespace mcscope::analyzer
