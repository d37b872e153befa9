#include "analyzer/domains/qos/state/counters.hpp"

#include <algorithm>
#include <set>

#include "analyzer/core/fabric_routes.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Direction;
using wire::mad::PortCounters;
using Counter = uint32_t PortCounters::*;

FabricPortId id_of(PortRef port) { return {port.node, port.number}; }

// Calls `visit` with each rise, its interval and the later reading.
template <class Visit>
void for_each_rise(const FabricPort& port, Counter counter, Visit visit) {
  for (size_t later = 1; later < port.counters.size(); ++later) {
    const FabricPort::Counters& before = port.counters[later - 1];
    const FabricPort::Counters& after = port.counters[later];
    if (after.values.*counter > before.values.*counter)
      visit(after.values.*counter - before.values.*counter, Interval{before.time, after.time}, after.at);
  }
}

void add_port_counters(const Analysis& analysis, PortRef ref, const FabricPort& port, QosState& state) {
  const FabricState& fabric = *analysis.fabric;
  const bool is_switch = fabric.nodes[ref.node].is_switch;
  const auto discard = is_switch ? DropRise::Kind::switch_discard : DropRise::Kind::adapter_discard;
  DropRise site{.port = fabric.port_name(ref), .fabric_port = id_of(ref)};
  if (!is_switch) site.point = analysis.owner_of(Gid::from_halves(fabric.subnet_prefix, port.guid));

  const auto add = [&](Counter counter, const char* name, DropRise::Kind kind, Direction direction) {
    for_each_rise(port, counter, [&](uint64_t amount, Interval when, FrameRef at) {
      DropRise& rise = state.rises.emplace_back(site);
      rise.kind = kind, rise.counter = name, rise.direction = direction;
      rise.when = when, rise.rise = amount, rise.at = at;
      if (!port.peer) return;
      const std::string peer = fabric.port_name(*port.peer);
      rise.link = direction == Direction::out ? site.port + " to " + peer : peer + " to " + site.port;
    });
  };
  add(&PortCounters::transmit_discards, "PortXmitDiscards", discard, Direction::out);
  add(&PortCounters::buffer_overruns, "ExcessiveBufferOverrunErrors", discard, Direction::in);
  add(&PortCounters::receive_errors, "PortRcvErrors", DropRise::Kind::link_error, Direction::in);
  for_each_rise(port, &PortCounters::transmit_wait, [&](uint64_t ticks, Interval when, FrameRef at) {
    state.backpressure.push_back({.kind = Backpressure::Kind::xmit_wait,
                                  .point = site.point,
                                  .port = site.port,
                                  .fabric_port = site.fabric_port,
                                  .direction = Direction::in,
                                  .when = when,
                                  .count = ticks,
                                  .from_counters = true,
                                  .at = at});
  });
}

// The ports that the stream's packets leave and enter on their way to a point.
using Way = std::set<std::pair<FabricPortId, Direction>>;

Way fabric_way(const Analysis& analysis, const Stream& stream, PointId point, Time time) {
  if (!analysis.fabric) return {};
  const FabricState& fabric = *analysis.fabric;
  Way way;
  const auto add_link_into = [&](PortRef in) {
    way.emplace(id_of(in), Direction::in);
    if (const FabricPort* port = fabric.port(in); port != nullptr && port->peer) {
      way.emplace(id_of(*port->peer), Direction::out);
    }
  };

  Walk walk;
  const auto sender = fabric.port_of(stream.source_port_gid.value_or(stream.source));
  if (const FabricPort* port = sender ? fabric.port(*sender) : nullptr; port != nullptr && port->peer) {
    add_link_into(*port->peer);
    const FabricGroup* group = fabric.group(stream.mgid);
    if (const GroupLife* life = group != nullptr ? group->life_at(time) : nullptr) {
      walk = walk_route(fabric, life->record.mlid, *port->peer, time);
    }
  }
  for (const Gid& address : analysis.points[point].addresses) {
    const auto receiver = fabric.port_of(address);
    if (!receiver) continue;
    add_link_into(*receiver);
    const auto arrival = walk.arrivals.find(address.guid());
    if (arrival == walk.arrivals.end()) continue;
    for (std::optional<size_t> hop = arrival->second; hop; hop = walk.hops[*hop].parent) {
      add_link_into(walk.hops[*hop].in);
    }
  }
  return way;
}

StreamId id_of(const Analysis& analysis, const Stream& stream) {
  return static_cast<StreamId>(&stream - analysis.streams.data());
}

}  // namespace

void add_fabric_counters(const Analysis& analysis, QosState& state) {
  if (!analysis.fabric) return;
  for (NodeId node = 0; node < analysis.fabric->nodes.size(); ++node) {
    for (const auto& [number, port] : analysis.fabric->nodes[node].ports) {
      if (port.counters.size() > 1) add_port_counters(analysis, {node, number}, port, state);
    }
  }
}

Interval with_slack(Interval when) {
  constexpr Duration kSlack = 20 * kMillisecond;
  return {when.from - kSlack, when.to + kSlack};
}

bool is_adapter_drop(const DropRise& rise) {
  return rise.kind == DropRise::Kind::adapter_discard || rise.kind == DropRise::Kind::ring_discard;
}

std::optional<uint8_t> priority_at(const QosState& state, StreamId stream, PointId point) {
  std::optional<uint8_t> priority;
  const auto key = [](const FlowPriority& flow) { return flow.stream.value_or(UINT32_MAX); };
  for (auto flow = std::ranges::lower_bound(state.flows, stream, {}, key);
       flow != state.flows.end() && flow->stream == stream; ++flow) {
    if (flow->priority && (!priority || flow->place == point)) priority = flow->priority;
  }
  return priority;
}

bool holds_up(const Analysis& analysis, const Backpressure& pressure, StreamId stream, PointId point) {
  if (!pressure.point) return false;
  // A sender that pauses its neighbour holds up what it receives, and a paused receiver what it sends.
  const bool at_sender =
      pressure.point == analysis.streams[stream].sender_point && pressure.direction != Direction::out;
  const bool at_receiver = pressure.point == point && pressure.direction != Direction::in;
  if (!at_sender && !at_receiver) return false;
  const auto priority = priority_at(*analysis.state<QosState>(), stream, *pressure.point);
  return !pressure.priority || !priority || pressure.priority == priority;
}

Rises rises_on_way(const Analysis& analysis, const Stream& stream, PointId point, Interval when) {
  const QosState& state = *analysis.state<QosState>();
  if (state.rises.empty()) return {};
  const Way way = fabric_way(analysis, stream, point, when.from);
  const auto priority = priority_at(state, id_of(analysis, stream), point);
  Rises rises;
  for (const DropRise& rise : state.rises) {
    if (!with_slack(rise.when).overlaps(when)) continue;
    if (rise.kind == DropRise::Kind::ring_discard && stream.qpn) continue;
    if (rise.priority && priority && rise.priority != priority) continue;
    const std::optional<PointId> end = rise.direction == Direction::out ? stream.sender_point : point;
    if ((rise.point && rise.point == end) ||
        (rise.fabric_port && way.contains({*rise.fabric_port, rise.direction}))) {
      rises.push_back(&rise);
    }
  }
  return rises;
}

uint64_t packets_counted(const Rises& rises) {
  using Site = std::tuple<std::string, DropRise::Kind, Direction>;
  std::map<Site, std::map<std::string_view, uint64_t>> totals;
  for (const DropRise* rise : rises) {
    const std::string port = rise->point ? std::to_string(*rise->point) : rise->port;
    totals[{port, rise->kind, rise->direction}][rise->counter] += rise->rise;
  }
  uint64_t packets = 0;
  for (const auto& [site, counters] : totals) {
    uint64_t largest = 0;
    for (const auto& [counter, total] : counters) largest = std::max(largest, total);
    packets += largest;
  }
  return packets;
}

}  // namespace mcscope::analyzer
