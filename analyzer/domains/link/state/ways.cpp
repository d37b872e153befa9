#include "analyzer/domains/link/state/ways.hpp"

#include <algorithm>

#include "analyzer/core/domain.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// Large fabrics have as many senders and times as it takes to fill the memory.
constexpr size_t kMostKept = 256;

std::optional<PortRef> peer_of(const FabricState& fabric, PortRef ref) {
  const FabricPort* port = fabric.port(ref);
  return port != nullptr ? port->peer : std::nullopt;
}

std::optional<uint8_t> priority_on_ethernet(const Analysis& analysis, StreamId stream, PointId point) {
  for (const auto& domain : analysis.domains) {
    if (const auto priority = domain->priority_of(stream, point)) return priority;
  }
  return std::nullopt;
}

}  // namespace

bool Way::may_use(const DirectedLink& link) const {
  return std::ranges::any_of(steps, [&](const auto& step) { return std::ranges::count(step, link) != 0; });
}

std::optional<PortRef> fabric_port_of(const Analysis& analysis, PointId point) {
  if (!analysis.fabric) return std::nullopt;
  for (const Gid& address : analysis.points[point].addresses) {
    if (const auto ref = analysis.fabric->port_of(address)) return ref;
  }
  if (const auto found = analysis.fabric->gid_by_point.find(point);
      found != analysis.fabric->gid_by_point.end())
    return analysis.fabric->port_of(found->second);
  for (const uint16_t lid : analysis.points[point].lids) {
    if (const auto found = analysis.fabric->port_by_lid.find(lid);
        found != analysis.fabric->port_by_lid.end())
      return found->second;
  }
  return std::nullopt;
}

std::optional<PortRef> peer_of(const Analysis& analysis, const CountedPort& port) {
  return port.ref ? peer_of(*analysis.fabric, *port.ref) : std::nullopt;
}

Location location_of(const FabricState& fabric, PortRef port) {
  return {fabric.node_name(port.node), port.number};
}

Location location_of(const wire::LldpSender& sender) {
  const size_t digits = sender.port.find_first_of("0123456789");
  const auto number = digits == std::string::npos ? std::nullopt : parse_number(sender.port.substr(digits));
  if (number && *number <= UINT16_MAX) return {sender.name, static_cast<uint32_t>(*number)};
  return {.node = sender.name, .port_name = sender.port};
}

bool counts_on(const LinkState& state, const DropCount& count, const DirectedLink& link) {
  return state.ports[count.port].ref == (count.direction == wire::Direction::out ? link.from : link.to);
}

Ways::Ways(const Analysis& analysis) : analysis_(analysis), state_(*analysis.state<LinkState>()) {}

std::optional<PortRef> Ways::sender_of(const Stream& stream) const {
  if (!analysis_.fabric) return std::nullopt;
  if (const auto ref =
          analysis_.fabric->port_of(sender_port_of(*analysis_.fabric, stream).value_or(stream.source)))
    return ref;
  return stream.sender_point ? fabric_port_of(analysis_, *stream.sender_point) : std::nullopt;
}

std::optional<Way> Ways::by_tables(PortRef entry, PortRef receiver, const Stream& stream, Time time) {
  const FabricState& fabric = *analysis_.fabric;
  const FabricGroup* group = group_of(fabric, stream);
  const GroupLife* life = group != nullptr ? group->life_at(time) : nullptr;
  const uint16_t mlid =
      life != nullptr && wire::mad::is_mlid(life->record.mlid) ? life->record.mlid : stream.mlid();
  if (!wire::mad::is_mlid(mlid)) return std::nullopt;
  if (walks_.size() > kMostKept) walks_.clear();
  const auto [known, added] = walks_.try_emplace({mlid, entry, time});
  if (added) known->second = walk_route(fabric, mlid, entry, time);
  const Walk& walk = known->second;
  const auto arrival = walk.arrivals.find(fabric.port(receiver)->guid);
  if (arrival == walk.arrivals.end()) return std::nullopt;
  Way way;
  for (size_t hop = arrival->second; hop != 0; hop = walk.hops[hop].parent.value_or(0)) {
    const PortRef in = walk.hops[hop].in;
    way.steps.push_back({{peer_of(fabric, in).value_or(in), in}});
  }
  std::ranges::reverse(way.steps);
  return way;
}

// A tree is made of short ways, but the cabling does not say of which.
Way Ways::by_cabling(PortRef entry, PortRef last) {
  constexpr uint32_t kFar = UINT32_MAX;
  const FabricState& fabric = *analysis_.fabric;
  if (distances_.size() > kMostKept) distances_.clear();
  std::vector<uint32_t>& distance = distances_[entry.node];
  if (distance.empty()) {
    distance.assign(fabric.nodes.size(), kFar);
    distance[entry.node] = 0;
    std::vector<NodeId> queue{entry.node};
    for (size_t next = 0; next < queue.size(); ++next) {
      for (const auto& [number, port] : fabric.nodes[queue[next]].ports) {
        if (!port.peer || !fabric.nodes[port.peer->node].is_switch || distance[port.peer->node] != kFar)
          continue;
        distance[port.peer->node] = distance[queue[next]] + 1;
        queue.push_back(port.peer->node);
      }
    }
  }
  Way way;
  if (distance[last.node] == kFar) return way;
  way.steps.resize(distance[last.node]);
  std::set<NodeId> reached{last.node};
  for (size_t step = way.steps.size(); step-- > 0;) {
    for (const NodeId node : std::exchange(reached, {})) {
      for (const auto& [number, port] : fabric.nodes[node].ports) {
        if (!port.peer || distance[port.peer->node] != step) continue;
        way.steps[step].push_back({*port.peer, {node, number}});
        reached.insert(port.peer->node);
      }
    }
  }
  return way;
}

Way Ways::between(PortRef sender, PortRef receiver, const Stream& stream, Time time) {
  const auto entry = peer_of(*analysis_.fabric, sender), last = peer_of(*analysis_.fabric, receiver);
  if (!entry || !last || sender == receiver) return {};
  if (entry == receiver) return {{{{sender, receiver}}}};
  auto routed = by_tables(*entry, receiver, stream, time);
  Way way = routed ? std::move(*routed) : by_cabling(*entry, *last);
  if (way.steps.empty() && entry->node != last->node) return {};
  way.steps.insert(way.steps.begin(), {{sender, *entry}});
  way.steps.push_back({{*last, receiver}});
  return way;
}

DropCounts Ways::counts_on_way(StreamId id, PointId point, Interval when) {
  const Stream& stream = analysis_.streams[id];
  const auto sender = sender_of(stream), receiver = fabric_port_of(analysis_, point);
  Way way = sender && receiver ? between(*sender, *receiver, stream, when.from) : Way{};
  // Whatever lies between them, it takes their own cables.
  if (way.steps.empty()) {
    if (const auto peer = sender ? peer_of(*analysis_.fabric, *sender) : std::nullopt; sender && peer)
      way.steps.push_back({{*sender, *peer}});
    if (const auto peer = receiver ? peer_of(*analysis_.fabric, *receiver) : std::nullopt; receiver && peer)
      way.steps.push_back({{*peer, *receiver}});
  }
  std::set<std::pair<PortRef, wire::Direction>> ends;
  for (const auto& step : way.steps) {
    for (const DirectedLink& link : step)
      ends.insert({{link.from, wire::Direction::out}, {link.to, wire::Direction::in}});
  }

  const auto priority = priority_on_ethernet(analysis_, id, point);
  DropCounts counts;
  for (const DropCount& count : state_.counts) {
    if (count.when && !with_slack(*count.when).overlaps(when)) continue;
    if (count.kind == DropCount::Kind::ring_discard && stream.qpn) continue;
    if (count.priority && priority && count.priority != priority) continue;
    const CountedPort& port = state_.ports[count.port];
    const std::optional<PointId> end = count.direction == wire::Direction::out ? stream.sender_point : point;
    if ((port.point && port.point == end) || (port.ref && ends.contains({*port.ref, count.direction})))
      counts.push_back(&count);
  }
  return counts;
}

uint64_t packets_counted(const DropCounts& counts) {
  std::map<std::tuple<size_t, DropCount::Kind, wire::Direction>, std::map<std::string_view, uint64_t>> totals;
  std::map<std::tuple<size_t, DropCount::Kind, wire::Direction>, std::map<uint8_t, uint64_t>> by_priority;
  for (const DropCount* count : counts) {
    if (!count->counts_packets()) continue;
    const std::tuple site{count->port, count->kind, count->direction};
    const uint64_t total = totals[site][count->counter] += count->amount;
    if (!count->priority) continue;
    uint64_t& most = by_priority[site][*count->priority];
    most = std::max(most, total);
  }
  uint64_t packets = 0;
  for (const auto& [site, counters] : totals) {
    uint64_t largest = 0;
    for (const auto& [priority, total] : by_priority[site]) largest += total;
    for (const auto& [counter, total] : counters) largest = std::max(largest, total);
    packets += largest;
  }
  return packets;
}

bool keeps_pace(const DropCounts& rises, double lost, Interval when) {
  constexpr double kFewestCounted = 3;
  Interval watched{kForever, kAlways};
  for (const DropCount* rise : rises) watched = watched.with(rise->watched);
  const auto packets = static_cast<double>(packets_counted(rises));
  if (packets < kFewestCounted || when.to <= when.from || !watched.overlaps(when)) return false;
  const double share =
      static_cast<double>(std::min(watched.to, when.to) - std::max(watched.from, when.from)) /
      static_cast<double>(when.to - when.from);
  return share < 0.8 && packets * 1.5 >= lost * share && packets <= 1.5 * lost * share;
}

}  // namespace mcscope::analyzer
