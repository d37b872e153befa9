#include "analyzer/overview/switch_paths.hpp"

#include "analyzer/domains/link/state/ways.hpp"
#include "analyzer/overview/scope.hpp"

namespace mcscope::analyzer {
namespace {

// Of a receiver's streams, the worst this many give its way through the switches.
constexpr size_t kMostWalked = 16;

struct Destination {
  PointId point = 0;
  PortRef port;
  std::vector<PathStep> path;
  size_t streams = 0;  // that make up the path
  bool wants_faulty = false;
  bool one_path = true;  // else a stream's way is unknown, or their lengths differ
};

void add_link(const FabricState& fabric, const DirectedLink& link, PathStep& step) {
  if (fabric.nodes[link.to.node].is_switch)
    step.switches.try_emplace(std::to_string(link.to.node), fabric.node_name(link.to.node));
  Location from = location_of(fabric, link.from);
  if (std::ranges::count(step.links, from) == 0) step.links.push_back(std::move(from));
}

// Each group has a tree of its own, so a step has every link that one of them takes.
void add_way(const FabricState& fabric, const Way& way, Destination& to) {
  to.one_path &= !way.steps.empty() && (to.streams == 0 || to.path.size() == way.steps.size());
  ++to.streams;
  if (!to.one_path) return;
  to.path.resize(way.steps.size());
  for (size_t step = 0; step < to.path.size(); ++step) {
    for (const DirectedLink& link : way.steps[step]) add_link(fabric, link, to.path[step]);
  }
  // A switch's own port can be a receiver too.
  to.path.back().switches.clear();
}

std::optional<Time> first_arrival(const Analysis& analysis, StreamId stream, PointId point) {
  for (const Row& row : rows_at(analysis, stream, point)) {
    if (const auto* sighting = analysis.streams[stream].sighting_at(row.place)) return sighting->when.from;
  }
  return std::nullopt;
}

// A stream takes one way to a switch. So where the tables did not lead to a receiver at `time`, the way to
// its neighbour holds for it too, or else the one by which the stream first reached it.
std::vector<Way> ways_of(const Analysis& analysis, Ways& ways, StreamId id,
                         const std::vector<Destination*>& members, Time time) {
  const Stream& stream = analysis.streams[id];
  const auto sender = ways.sender_of(stream);
  std::map<NodeId, Way> certain;  // by the last switch
  const auto way_to = [&](const Destination& to, Time when) {
    Way way = sender ? ways.between(*sender, to.port, stream, std::max(when, stream.when.from)) : Way{};
    if (!way.steps.empty() &&
        std::ranges::all_of(way.steps, [](const auto& step) { return step.size() == 1; }))
      certain.try_emplace(way.steps.back()[0].from.node, way);
    return way;
  };
  std::vector<Way> found;
  for (const Destination* to : members) found.push_back(way_to(*to, time));
  for (size_t index = 0; index < members.size(); ++index) {
    Way& way = found[index];
    if (way.steps.empty()) continue;
    const std::vector<DirectedLink> own = way.steps.back();
    const auto arrival = first_arrival(analysis, id, members[index]->point);
    if (arrival && !certain.contains(own[0].from.node)) way_to(*members[index], *arrival);
    if (const auto known = certain.find(own[0].from.node); known != certain.end()) way = known->second;
    way.steps.back() = own;
  }
  return found;
}

void add_streams(const Analysis& analysis, std::span<const StreamId> streams, size_t faulty,
                 std::map<PointId, Destination>& destinations, Time time) {
  Ways ways(analysis);
  for (size_t rank = 0; rank < streams.size(); ++rank) {
    std::vector<Destination*> members;
    for (const Row& row : rows_of(analysis, streams[rank])) {
      const auto found = destinations.find(analysis.places[row.place].point);
      if (found == destinations.end() || row.not_member == row.sent) continue;
      Destination& to = found->second;
      if (to.streams == kMostWalked || (to.wants_faulty && rank >= faulty)) continue;
      to.wants_faulty = rank < faulty;
      if (members.empty() || members.back() != &to) members.push_back(&to);
    }
    const std::vector<Way> found = ways_of(analysis, ways, streams[rank], members, time);
    for (size_t index = 0; index < members.size(); ++index)
      add_way(*analysis.fabric, found[index], *members[index]);
  }
  // One that wanted nothing hangs where the worst stream would reach it.
  std::vector<Destination*> all;
  for (auto& [point, to] : destinations) all.push_back(&to);
  const std::vector<Way> found = ways_of(analysis, ways, streams.front(), all, time);
  for (size_t index = 0; index < all.size(); ++index) {
    if (all[index]->streams == 0) add_way(*analysis.fabric, found[index], *all[index]);
  }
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
                                                size_t faulty, bool one_sender,
                                                std::span<const PointId> receivers, Time time) {
  std::map<PointId, Destination> destinations;
  for (const PointId point : receivers) {
    if (const auto port = fabric_port_of(analysis, point); port && one_sender)
      destinations[point] = {point, *port};
  }
  if (!destinations.empty()) add_streams(analysis, streams, faulty, destinations, time);
  std::vector<std::vector<PathStep>> paths;
  for (const PointId point : receivers) {
    const auto found = destinations.find(point);
    if (one_sender && analysis.streams[streams.front()].sender_point == point) {
      paths.push_back({PathStep{}});
    } else if (found != destinations.end() && found->second.one_path) {
      paths.push_back(std::move(found->second.path));
    } else {
      paths.push_back(path_from_own_switch(analysis, point));
    }
  }
  return paths;
}

}  // namespace mcscope::analyzer
