// Follows the switches' multicast tables. A switch copies a packet to each port in the MLID's entry, but for
// the one where it came in.
#include "analyzer/core/fabric_routes.hpp"

#include <absl/container/flat_hash_set.h>
#include <absl/container/inlined_vector.h>
#include <fmt/core.h>

#include <bit>
#include <set>

namespace mcscope::analyzer {
namespace {

bool is_down(const FabricPort* port, Time time) {
  const auto* state = port != nullptr ? port->state.at(time) : nullptr;
  return state != nullptr && state->value == wire::mad::PortState::down;
}

bool forwards(const FabricState& fabric, PortRef port, uint16_t mlid, Time time) {
  return fabric.nodes[port.node].table.ports(mlid, time)[port.number];
}

bool lacks(const FabricState& fabric, PortRef port, uint16_t mlid, Time time) {
  return fabric.nodes[port.node].table.knows(mlid, port.number, time) && !forwards(fabric, port, mlid, time);
}

RouteGap gap_at(const FabricState& fabric, PortRef port, uint16_t mlid, Time time, const Gid& member,
                const std::string& towards) {
  RouteGap gap{
      .member = member, .lacking = port, .exact = true, .link_down = forwards(fabric, port, mlid, time)};
  gap.at = fabric.nodes[port.node].table.source(mlid, port.number, time);
  gap.text = gap.link_down ? fmt::format("{} sends MLID {:#06x} to port {}, towards {}, whose link is down",
                                         fabric.node_name(port.node), mlid, port.number, towards)
                           : fmt::format("{} lacks port {}, towards {}, in its entry for MLID {:#06x}",
                                         fabric.node_name(port.node), port.number, towards, mlid);
  return gap;
}

using EntryPorts = absl::InlinedVector<const std::pair<const uint8_t, FabricPort>*, 8>;

// Those of an entry's ports that were seen, in order. Most entries hold few of a switch's ports.
EntryPorts ports_in(const FabricNode& node, const PortSet& entry) {
  EntryPorts ports;
  for (size_t first = 0; first < entry.size(); first += 64) {
    for (uint64_t bits = (entry >> first & PortSet(UINT64_MAX)).to_ullong(); bits != 0; bits &= bits - 1) {
      const auto port = node.ports.find(static_cast<uint8_t>(first + std::countr_zero(bits)));
      if (port != node.ports.end()) ports.push_back(&*port);
    }
  }
  return ports;
}

// Whether the entry is known for each port that leads to another switch, and each port in it has a known
// cable.
bool is_known(const FabricState& fabric, NodeId id, const PortSet& entry, const EntryPorts& ports,
              uint16_t mlid, Time time) {
  constexpr size_t kBlockPorts = wire::mad::MftBlock::kPorts;
  const FabricNode& node = fabric.nodes[id];
  for (auto port = node.ports.begin(); port != node.ports.end();) {
    const size_t next_block = (port->first / kBlockPorts + 1) * kBlockPorts;
    const auto end =
        next_block > UINT8_MAX ? node.ports.end() : node.ports.lower_bound(static_cast<uint8_t>(next_block));
    const auto to_switch = [&](const auto& one) {
      return one.second.peer && fabric.nodes[one.second.peer->node].is_switch;
    };
    if (!node.table.knows(mlid, port->first, time) && std::any_of(port, end, to_switch)) return false;
    port = end;
  }
  size_t cabled = entry[0] ? 1 : 0;
  for (const auto* port : ports) cabled += port->second.peer ? 1 : 0;
  // An SM does not ask its own adapter over the wire, so one port may lead to nothing that was seen.
  const bool beside_sm = id == 0 && fabric.discovered_by_sm;
  return cabled + (beside_sm ? 1 : 0) >= entry.count();
}

}  // namespace

std::optional<PortRef> entry_of(const FabricState& fabric, const Gid& gid) {
  const auto own = fabric.port_of(gid);
  if (!own) return std::nullopt;
  if (fabric.nodes[own->node].is_switch) return own;
  const auto peer = fabric.port(*own)->peer;
  return peer && fabric.nodes[peer->node].is_switch ? peer : std::nullopt;
}

Walk walk_route(const FabricState& fabric, uint16_t mlid, PortRef entry, Time time) {
  Walk walk;
  walk.hops.push_back({entry, std::nullopt});
  std::vector<bool> entered(fabric.nodes.size());
  entered[entry.node] = true;
  for (size_t hop = 0; hop < walk.hops.size(); ++hop) {
    const PortRef in = walk.hops[hop].in;
    const FabricNode& node = fabric.nodes[in.node];
    const PortSet ports = node.table.ports(mlid, time);
    const EntryPorts outs = ports_in(node, ports);
    if (!is_known(fabric, in.node, ports, outs, mlid, time)) walk.unknown.push_back(in.node);
    if (hop > 0 && !ports[in.number]) walk.one_way = true;
    for (const auto* out : outs) {
      const auto& [number, port] = *out;
      if (number == in.number) continue;
      if (number == 0) walk.arrivals.try_emplace(port.guid, hop);
      if (!port.peer || is_down(&port, time)) continue;
      const FabricPort* peer = fabric.port(*port.peer);
      if (is_down(peer, time)) continue;
      if (!fabric.nodes[port.peer->node].is_switch) {
        walk.arrivals.try_emplace(peer->guid, hop);
      } else if (entered[port.peer->node]) {
        // A switch that passes it on to nobody makes no second copy.
        PortSet onward = fabric.nodes[port.peer->node].table.ports(mlid, time);
        if (onward.reset(port.peer->number).any())
          walk.second_entries.emplace_back(hop, PortRef{in.node, number});
      } else {
        entered[port.peer->node] = true;
        walk.hops.push_back({*port.peer, hop});
      }
    }
  }
  return walk;
}

std::optional<RouteGap> route_gap(const FabricState& fabric, uint16_t mlid, const Walk& walk,
                                  const Gid& member, Time time) {
  const auto last = entry_of(fabric, member);
  if (!last || walk.arrivals.contains(member.guid())) return std::nullopt;
  if (lacks(fabric, *last, mlid, time))
    return gap_at(fabric, *last, mlid, time, member, fabric.name_of(member));

  std::set<NodeId> reached;
  for (const Walk::Hop& hop : walk.hops) reached.insert(hop.in.node);
  if (reached.contains(last->node) || !walk.unknown.empty()) return std::nullopt;

  // The member's part of the tree is what its own packets reach. The break lies where that part touches ours.
  std::optional<PortRef> candidate;
  const Walk back = walk_route(fabric, mlid, *last, time);
  for (const Walk::Hop& hop : back.hops) {
    if (reached.contains(hop.in.node)) continue;
    for (const auto& [number, port] : fabric.nodes[hop.in.node].ports) {
      if (!port.peer || !reached.contains(port.peer->node)) continue;
      const PortRef theirs{hop.in.node, number};
      if (forwards(fabric, theirs, mlid, time) || forwards(fabric, *port.peer, mlid, time)) {
        return gap_at(fabric, *port.peer, mlid, time, member, fabric.node_name(hop.in.node));
      }
      if (!candidate) candidate = port.peer;
    }
  }
  const PortRef blamed = candidate.value_or(*last);
  return RouteGap{
      .member = member,
      .lacking = blamed,
      .text = fmt::format("no entry for MLID {:#06x} leads from {} to {}", mlid,
                          fabric.node_name(walk.hops.front().in.node), fabric.node_name(last->node)),
      .at = fabric.nodes[blamed.node].table.source(mlid, blamed.number, time)};
}

std::vector<PortRef> route_cycle(const FabricState& fabric, const Walk& walk) {
  if (walk.second_entries.empty()) return {};
  const auto& [from, closing] = walk.second_entries.front();
  const auto across = [&](PortRef port) { return fabric.port(port)->peer.value_or(port); };
  const auto ancestry = [&](size_t hop) {
    std::vector<size_t> chain;
    for (std::optional<size_t> at = hop; at; at = walk.hops[*at].parent) chain.push_back(*at);
    return chain;
  };
  const auto again =
      std::ranges::find(walk.hops, across(closing).node, [](const auto& hop) { return hop.in.node; });
  auto down = ancestry(from);
  auto up = ancestry(static_cast<size_t>(again - walk.hops.begin()));
  while (!down.empty() && !up.empty() && down.back() == up.back()) down.pop_back(), up.pop_back();

  std::vector<PortRef> cycle;
  cycle.reserve(down.size() + up.size() + 1);
  for (auto hop = down.rbegin(); hop != down.rend(); ++hop) cycle.push_back(across(walk.hops[*hop].in));
  cycle.push_back(closing);
  for (const size_t hop : up) cycle.push_back(walk.hops[hop].in);
  return cycle;
}

RouteCheck check_route(const FabricState& fabric, uint16_t mlid,
                       const std::vector<const MemberPeriod*>& members, Time time) {
  RouteCheck check;
  std::set<NodeId> walked;
  absl::flat_hash_set<uint64_t> missed;
  for (const MemberPeriod* sender : members) {
    const auto entry = entry_of(fabric, sender->gid);
    if (!entry || !walked.insert(entry->node).second) continue;
    // Port 255 does not exist, so the walk stands for every sender on this switch.
    const Walk walk = walk_route(fabric, mlid, {entry->node, 0xff}, time);
    if (check.cycle.empty()) check.cycle = route_cycle(fabric, walk);
    check.unknown.insert(check.unknown.end(), walk.unknown.begin(), walk.unknown.end());
    // A switch without an entry is one fault, which its own members' gaps tell. That nothing leads from it to
    // the others is not a fault of theirs.
    const auto is_local = [&](const MemberPeriod* member) {
      const auto own = entry_of(fabric, member->gid);
      return own && own->node == entry->node;
    };
    const bool left_out =
        fabric.nodes[entry->node].table.ports(mlid, time).none() &&
        std::ranges::any_of(members, [&](const MemberPeriod* member) {
          return member->receives() && is_local(member) && route_gap(fabric, mlid, walk, member->gid, time);
        });
    bool reaches_all = true;
    for (const MemberPeriod* member : members) {
      if (walk.arrivals.contains(member->gid.guid())) continue;
      reaches_all = false;
      if (members.size() < 2 || !member->receives() || missed.contains(member->gid.guid())) continue;
      if (left_out && !is_local(member)) continue;
      if (auto gap = route_gap(fabric, mlid, walk, member->gid, time)) {
        missed.insert(member->gid.guid());
        check.gaps.push_back(std::move(*gap));
      }
    }
    check.followed = check.followed || walk.unknown.empty() || !check.gaps.empty();
    if (reaches_all && !walk.one_way) break;
  }
  std::ranges::sort(check.unknown);
  check.unknown.erase(std::unique(check.unknown.begin(), check.unknown.end()), check.unknown.end());
  return check;
}

MulticastTree multicast_tree(const FabricState& fabric, const FabricGroup& group, Time time) {
  const GroupLife* life = group.life_at(time);
  if (life == nullptr || !wire::mad::is_mlid(life->record.mlid)) return {};
  const auto members = group.members_at(time);
  RouteCheck check = check_route(fabric, life->record.mlid, members, time);
  MulticastTree tree{.mlid = life->record.mlid,
                     .gaps = std::move(check.gaps),
                     .cycle = std::move(check.cycle),
                     .unknown = std::move(check.unknown)};

  using State = MulticastTree::Link::State;
  std::map<PortRef, size_t> drawn;
  const auto draw = [&](PortRef from, State state) {
    const FabricPort* port = fabric.port(from);
    if (port == nullptr || !port->peer) return;
    const auto [link, added] = drawn.try_emplace(std::min(from, *port->peer), tree.links.size());
    if (added) tree.links.push_back({from, *port->peer});
    if (state != State::ok) tree.links[link->second].state = state;
  };
  for (NodeId node = 0; node < fabric.nodes.size(); ++node) {
    const PortSet ports = fabric.nodes[node].table.ports(tree.mlid, time);
    for (const auto& [number, port] : fabric.nodes[node].ports) {
      if (ports[number]) draw({node, number}, State::ok);
    }
  }
  for (const MemberPeriod* member : members) {
    if (const auto entry = entry_of(fabric, member->gid)) draw(*entry, State::ok);
  }
  for (const PortRef port : tree.cycle) draw(port, State::looping);
  for (const RouteGap& gap : tree.gaps) draw(gap.lacking, State::broken);
  return tree;
}

}  // namespace mcscope::analyzer
