#include "analyzer/domains/qos/state/pushback.hpp"

#include <algorithm>

#include "analyzer/core/fabric.hpp"

namespace mcscope::analyzer {

void add_transmit_waits(const Analysis& analysis, QosState& state) {
  if (!analysis.fabric) return;
  const FabricState& fabric = *analysis.fabric;
  for (NodeId node = 0; node < fabric.nodes.size(); ++node) {
    for (const auto& [number, port] : fabric.nodes[node].ports) {
      for (size_t later = 1; later < port.counters.size(); ++later) {
        const FabricPort::Counters &before = port.counters[later - 1], &after = port.counters[later];
        if (before.values.extended != after.values.extended ||
            after.values.transmit_wait() <= before.values.transmit_wait())
          continue;
        state.backpressure.push_back(
            {.kind = Backpressure::Kind::xmit_wait,
             .point = fabric.nodes[node].is_switch
                          ? std::nullopt
                          : analysis.owner_of(Gid::from_halves(fabric.subnet_prefix, port.guid)),
             .port = fabric.port_name({node, number}),
             .fabric_port = FabricPortId{node, number},
             .direction = wire::Direction::in,
             .when = {before.time, after.time},
             .count = after.values.transmit_wait() - before.values.transmit_wait(),
             .from_counters = true,
             .at = after.at});
      }
    }
  }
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
      pressure.point == analysis.streams[stream].sender_point && pressure.direction != wire::Direction::out;
  const bool at_receiver = pressure.point == point && pressure.direction != wire::Direction::in;
  if (!at_sender && !at_receiver) return false;
  const auto priority = priority_at(*analysis.state<QosState>(), stream, *pressure.point);
  return !pressure.priority || !priority || pressure.priority == priority;
}

}  // namespace mcscope::analyzer
