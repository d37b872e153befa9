#include "analyzer/domains/link/state/neighbours.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace mcscope::analyzer {

void NeighbourTracker::add_lldp(const Observation& seen) {
  constexpr size_t kMostHeard = 64;
  auto sender = wire::decode_lldp_sender(seen.packet.payload);
  if (!sender || seen.packet.direction == wire::Direction::out || heard_[seen.point].size() >= kMostHeard)
    return;
  for (std::string* text : {&sender->chassis, &sender->name, &sender->port}) *text = printable(*text);
  heard_[seen.point].try_emplace({seen.packet.source_mac, sender->port}, SwitchNeighbour{*sender, seen.at});
}

std::map<PointId, SwitchNeighbour> NeighbourTracker::settle(const Analysis& analysis) const {
  // Hosts announce themselves too, and not every file says which way a frame went.
  const auto is_a_host = [&](Mac mac, const std::string& name) {
    return analysis.owner_of(mac) || std::ranges::any_of(analysis.points, [&](const Point& point) {
             return point.host == name || point.name == name.substr(0, name.find('.'));
           });
  };
  std::map<PointId, SwitchNeighbour> neighbours;
  for (const auto& [point, senders] : heard_) {
    std::vector<SwitchNeighbour> switches;
    for (const auto& [key, each] : senders) {
      if (each.sender.may_switch && !is_a_host(key.first, each.sender.name)) switches.push_back(each);
    }
    if (switches.size() == 1) neighbours[point] = switches[0];
  }
  return neighbours;
}

}  // namespace mcscope::analyzer
