#include "analyzer/overview/switch_paths.hpp"

#include "analyzer/domains/link/state/ways.hpp"

namespace mcscope::analyzer {
namespace {

void add_link(const FabricState& fabric, const DirectedLink& link, PathStep& step) {
  if (fabric.nodes[link.to.node].is_switch)
    step.switches.try_emplace(std::to_string(link.to.node), fabric.node_name(link.to.node));
  Location from = location_of(fabric, link.from);
  if (std::ranges::count(step.links, from) == 0) step.links.push_back(std::move(from));
}

// Each group has a tree of its own, so a step has every link that one of them takes.
std::vector<PathStep> path_from_sender(const Analysis& analysis, Ways& ways,
                                       std::span<const StreamId> streams, PortRef receiver, Time time) {
  std::vector<PathStep> path;
  for (const StreamId id : streams) {
    const Stream& stream = analysis.streams[id];
    const auto sender = ways.sender_of(stream);
    if (!sender) return {};
    const Way way = ways.between(*sender, receiver, stream, std::max(time, stream.when.from));
    if (way.steps.empty() || (!path.empty() && path.size() != way.steps.size())) return {};
    path.resize(way.steps.size());
    for (size_t step = 0; step < path.size(); ++step) {
      for (const DirectedLink& link : way.steps[step]) add_link(*analysis.fabric, link, path[step]);
    }
  }
  // A switch's own port can be a receiver too.
  if (!path.empty()) path.back().switches.clear();
  return path;
}

std::vector<PathStep> path_from_own_switch(const Analysis& analysis, PointId point) {
  const auto port = fabric_port_of(analysis, point);
  const auto peer = port ? analysis.fabric->port(*port)->peer : std::nullopt;
  if (peer && analysis.fabric->nodes[peer->node].is_switch) {
    return {{.switches = {{std::to_string(peer->node), analysis.fabric->node_name(peer->node)}}},
            {.links = {location_of(*analysis.fabric, *peer)}}};
  }
  const auto& neighbours = analysis.state<LinkState>()->neighbours;
  const auto found = neighbours.find(point);
  if (found == neighbours.end()) return {PathStep{}};
  const wire::LldpSender& sender = found->second.sender;
  return {{.switches = {{"LLDP " + sender.chassis, sender.name}}}, {.links = {location_of(sender)}}};
}

}  // namespace

std::vector<std::vector<PathStep>> switch_paths(const Analysis& analysis, std::span<const StreamId> streams,
                                                bool one_sender, std::span<const PointId> receivers,
                                                Time time) {
  Ways ways(analysis);
  std::vector<std::vector<PathStep>> paths;
  for (const PointId point : receivers) {
    std::vector<PathStep>& path = paths.emplace_back();
    if (one_sender && analysis.streams[streams.front()].sender_point == point) {
      path.emplace_back();
      continue;
    }
    if (const auto port = fabric_port_of(analysis, point); port && one_sender)
      path = path_from_sender(analysis, ways, streams, *port, time);
    if (path.empty()) path = path_from_own_switch(analysis, point);
  }
  return paths;
}

}  // namespace mcscope::analyzer
