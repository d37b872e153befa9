// The link that lost an incident's messages: one that all who missed them use, and none of those who got
// them.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/link/findings/diagnoses.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kWorthRepeating = 40;
constexpr size_t kMostNamed = 8;

class Locator {
 public:
  Locator(const Analysis& analysis, const Incident& incident)
      : analysis_(analysis),
        state_(*analysis.state<LinkState>()),
        incident_(incident),
        when_(incident.when.value_or(Interval{})),
        victims_(points_text(analysis, incident.points)),
        ways_(analysis) {}

  std::optional<Suspect> locate() {
    if (incident_.basis == Incident::Basis::independent) return on_last_links();
    if (const std::vector<Route> routes = suspect_routes(); !routes.empty()) {
      std::vector<DirectedLink> links = shared_links(routes);
      if (links.empty()) return on_several_links(routes);
      add_links_of_sole_witness(routes, links);
      // The summary has named them already.
      return in_subnet(links, victims_.size() <= kWorthRepeating ? victims_ : "them", true);
    }
    if (auto suspect = by_own_counters()) return suspect;
    if (auto suspect = on_several_switches()) return suspect;
    return by_lldp();
  }

 private:
  struct Candidate {
    DirectedLink link;
    DropCounts rises;
    DropCounts older;
  };

  // One stream's way to a victim, without the links that delivered the messages to others.
  struct Route {
    PointId victim;
    Way way;
  };

  // Those of the points that the stream was meant for, and that did or did not lose some of it.
  std::vector<PointId> receivers(StreamId stream, const std::vector<PointId>& points, bool hit) const {
    std::set<PointId> found;
    for (const Row& row : rows_of(analysis_, stream)) {
      const PointId point = analysis_.places[row.place].point;
      if (point != analysis_.streams[stream].sender_point &&
          (hit ? row.causes.contains(kFabricLoss) : row.received > 0))
        found.insert(point);
    }
    std::vector<PointId> chosen;
    std::ranges::copy_if(points, std::back_inserter(chosen),
                         [&](PointId point) { return found.contains(point); });
    return chosen;
  }

  // Empty if the topology lacks a victim, or leaves one without a link to blame.
  std::vector<Route> suspect_routes() {
    if (!analysis_.fabric) return {};
    std::vector<Route> routes;
    bool may_be_sender = false;
    for (const StreamId id : incident_.streams) {
      const Stream& stream = analysis_.streams[id];
      std::vector<PortRef> spared;
      for (const PointId point : receivers(id, incident_.spared, false)) {
        if (const auto port = fabric_port_of(analysis_, point)) spared.push_back(*port);
      }
      // A tree has one way between any two ports, so a receiver that got them can stand in for the sender.
      auto source = ways_.sender_of(stream);
      const bool stands_in = !source && !spared.empty();
      if (stands_in) source = spared.front();
      if (!source) return {};
      may_be_sender = may_be_sender || (stands_in && spared.size() == 1);
      const size_t first = routes.size();
      std::set<NodeId> switches;
      for (const PointId point : receivers(id, incident_.points, true)) {
        const auto port = fabric_port_of(analysis_, point);
        Way way = port ? ways_.between(*source, *port, stream, when_.from) : Way{};
        if (way.steps.empty()) return {};
        switches.insert(way.steps.back()[0].from.node);
        if (stands_in) way.steps.erase(way.steps.begin());
        routes.push_back({point, std::move(way)});
      }
      std::set<DirectedLink> clean;
      for (const PortRef port : spared) {
        const Way way = ways_.between(*source, port, stream, when_.from);
        for (const auto& step : way.steps) {
          // Two hosts on one switch get a packet by the same way, whichever that is.
          if (step.size() == 1 || switches.contains(way.steps.back()[0].from.node))
            clean.insert(step.begin(), step.end());
        }
      }
      for (Route& route : std::span(routes).subspan(first)) {
        for (auto& step : route.way.steps)
          std::erase_if(step, [&](const DirectedLink& link) { return clean.contains(link); });
        std::erase_if(route.way.steps, [](const auto& step) { return step.empty(); });
        if (route.way.steps.empty()) return {};
      }
    }
    // If the only one that has them sent them, its own link explains it all.
    if (may_be_sender && shared_links(routes).empty()) return {};
    return routes;
  }

  // From the sender on.
  static std::vector<DirectedLink> shared_links(const std::vector<Route>& routes) {
    std::vector<DirectedLink> links;
    if (routes.empty()) return links;
    for (const auto& step : routes[0].way.steps) links.insert(links.end(), step.begin(), step.end());
    for (const Route& route : routes)
      std::erase_if(links, [&](const DirectedLink& link) { return !route.way.may_use(link); });
    return links;
  }

  // A victim that was out before and after these messages might have missed them anyway. If that leaves only
  // one, its own links fit too, though less well.
  void add_links_of_sole_witness(const std::vector<Route>& routes, std::vector<DirectedLink>& links) const {
    std::set<PointId> witnesses(incident_.points.begin(), incident_.points.end());
    const auto outlasts = [&](const Span& span) {
      return span.cause == kFabricLoss && span.stretches == 1 && span.when.from < when_.from &&
             when_.to < span.when.to;
    };
    for (const StreamId stream : incident_.streams) {
      for (const Row& row : rows_of(analysis_, stream)) {
        if (std::ranges::any_of(row.spans, outlasts)) witnesses.erase(analysis_.places[row.place].point);
      }
    }
    if (witnesses.size() != 1) return;
    std::vector<Route> own = routes;
    std::erase_if(own, [&](const Route& route) { return !witnesses.contains(route.victim); });
    std::vector<DirectedLink> more = shared_links(own);
    std::erase_if(more, [&](const DirectedLink& link) { return std::ranges::count(links, link) != 0; });
    links.insert(links.begin(), more.begin(), more.end());
  }

  // The victims fall into parts, each behind one of the highest links that delivered to nobody.
  Suspect on_several_links(const std::vector<Route>& routes) const {
    std::map<std::vector<DirectedLink>, std::vector<Route>> by_highest;
    for (const Route& route : routes) by_highest[route.way.steps[0]].push_back(route);
    std::vector<std::vector<Route>> parts;
    parts.reserve(by_highest.size());
    for (auto& [highest, part] : by_highest) parts.push_back(std::move(part));
    std::ranges::stable_sort(parts, std::greater{}, [](const auto& part) { return part.size(); });

    Suspect all;
    std::vector<std::string> clauses;
    for (const std::vector<Route>& part : parts) {
      std::set<PointId> distinct;
      for (const Route& route : part) distinct.insert(route.victim);
      const std::vector victims(distinct.begin(), distinct.end());
      const Suspect one = in_subnet(shared_links(part), points_text(analysis_, victims), false);
      all.parts.push_back({one.where, victims});
      if (clauses.size() == kMostNamed) continue;
      clauses.push_back(one.clause);
      all.evidence.insert(all.evidence.end(), one.evidence.begin(), one.evidence.end());
      all.details.insert(all.details.end(), one.details.begin(), one.details.end());
    }
    all.clause = fmt::format("no one link fits, but {} together do", parts.size());
    for (size_t i = 0; i < clauses.size(); ++i) all.clause += (i == 0 ? ": " : "; ") + clauses[i];
    if (parts.size() > clauses.size())
      all.clause += fmt::format("; and {} more", parts.size() - clauses.size());
    all.where = location_of_all(all.parts);
    if (std::ranges::all_of(all.where.alternatives,
                            [&](const Location& place) { return place.node == all.where.node; })) {
      all.where = {all.where.node};
      all.fix =
          fmt::format("check what these ports of {} share: a buffer, a line card or the group's table entry",
                      all.where.node);
    } else {
      all.fix =
          "read the counters of each of these links, and look for what hit them all, such as a burst or a "
          "change of routes";
    }
    return all;
  }

  static Location location_of_all(const std::vector<FailedPart>& parts) {
    Location first = parts[0].where;
    const auto add = [&](const Location& place) {
      if (place != first && std::ranges::count(first.alternatives, place) == 0)
        first.alternatives.push_back({place.node, place.port, place.port_name});
    };
    for (const FailedPart& part : parts) {
      add(part.where);
      std::ranges::for_each(part.where.alternatives, add);
    }
    return first;
  }

  Candidate weigh(const DirectedLink& link) const {
    Candidate candidate{link};
    for (const DropCount& count : state_.counts) {
      if (counts_on(state_, count, link) && (!count.when || with_slack(*count.when).overlaps(when_)))
        (count.is_new() ? candidate.rises : candidate.older).push_back(&count);
    }
    return candidate;
  }

  std::string name_of(const DirectedLink& link) const { return analysis_.fabric->port_name(link.from); }

  // "leaf2 port 7, towards n[17-32], discarded 120 packets"
  std::string clause_for(const Candidate& candidate, const DropCounts& counts,
                         const std::string& towards) const {
    if (weightiest(counts).direction == wire::Direction::out)
      return fmt::format("{}, towards {}, {}", name_of(candidate.link), towards, counts_text(counts));
    return fmt::format("on the link from {}, towards {}, {} {}", name_of(candidate.link), towards,
                       analysis_.fabric->port_name(candidate.link.to), counts_text(counts));
  }

  // Unless the links explain the `whole` incident, the clause is an item for a list.
  Suspect in_subnet(const std::vector<DirectedLink>& links, const std::string& towards, bool whole) const {
    std::vector<Candidate> candidates;
    // The one nearest to the victims comes first.
    for (auto link = links.rbegin(); link != links.rend(); ++link) candidates.push_back(weigh(*link));
    const auto confirmed = [&](const Candidate& each) {
      return !each.rises.empty() && accounts_for(each.rises, incident_.count, when_);
    };
    const bool any_confirmed = std::ranges::any_of(candidates, confirmed);
    if (any_confirmed) {
      std::erase_if(candidates, std::not_fn(confirmed));
      std::ranges::stable_sort(candidates, {}, [&](const Candidate& each) {
        return std::abs(static_cast<double>(packets_counted(each.rises)) -
                        static_cast<double>(incident_.count));
      });
    } else {
      std::ranges::stable_sort(candidates, {}, [](const Candidate& each) {
        return std::pair(each.rises.empty(), each.older.empty());
      });
    }

    Suspect suspect{location_of(*analysis_.fabric, candidates[0].link.from)};
    std::vector<std::string> names, clauses;
    for (const Candidate& each : candidates) {
      if (!names.empty())
        suspect.where.alternatives.push_back(location_of(*analysis_.fabric, each.link.from));
      names.push_back(name_of(each.link));
      cite_counters(analysis_, each.rises, suspect.evidence);
      cite_counters(analysis_, each.older, suspect.evidence);
      if (any_confirmed) {
        clauses.push_back(clause_for(each, each.rises, towards));
      } else if (!each.rises.empty()) {
        suspect.details.push_back(clause_for(each, each.rises, towards) +
                                  ", which does not account for this");
      } else if (!each.older.empty()) {
        suspect.details.push_back(clause_for(each, each.older, towards) +
                                  " at some time; the readings cannot show whether any were now");
      }
    }
    if (any_confirmed) {
      suspect.clause = listed(clauses);
      if (packets_counted(candidates[0].rises) * 2 < incident_.count &&
          !weightiest(candidates[0].rises).at_least)
        suspect.clause += pace_of(candidates[0].rises) + ", which is the pace of the loss";
      suspect.fix = fix_for(analysis_, weightiest(candidates[0].rises));
      return suspect;
    }
    if (!whole) {
      suspect.clause = fmt::format("{}{}, towards {}", names.size() == 1 ? "" : "one of ",
                                   listed(names, kMostNamed), towards);
      return suspect;
    }
    suspect.clause = names.size() == 1
                         ? fmt::format("the one link that fits is {}, towards {}", names[0], towards)
                         : fmt::format("the receivers cannot tell apart {}, towards {}",
                                       listed(names, kMostNamed), towards);
    const bool were_read =
        std::ranges::all_of(candidates, [&](const Candidate& each) { return was_read(each); });
    if (were_read && suspect.details.empty())
      suspect.details.emplace_back(
          "the counters there did not rise, so a switch or an adapter dropped them uncounted");
    suspect.fix =
        were_read
            ? fmt::format("check the cables and the devices at {}", listed(names, kMostNamed))
            : fmt::format("read the counters of {} before and after a loss; `mcscope collect` does that",
                          listed(names, kMostNamed));
    return suspect;
  }

  bool was_read(const Candidate& candidate) const {
    const auto& readings = analysis_.fabric->port(candidate.link.from)->counters;
    return candidate.older.empty() && !readings.empty() && readings.front().time <= when_.from &&
           when_.to <= readings.back().time;
  }

  // Where each lost on its own there is no one link to name, but their own ports may have counted it.
  std::optional<Suspect> on_last_links() const {
    std::vector<std::string> clauses;
    for (const PointId point : incident_.points) {
      const auto port = fabric_port_of(analysis_, point);
      const auto peer = port ? analysis_.fabric->port(*port)->peer : std::nullopt;
      if (!port || !peer) continue;
      if (const Candidate own = weigh({*peer, *port}); !own.rises.empty())
        clauses.push_back(clause_for(own, own.rises, analysis_.points[point].name));
    }
    return clauses.empty() ? std::nullopt : std::optional(Suspect{.clause = listed(clauses)});
  }

  const SwitchNeighbour* neighbour_of(PointId point) const {
    const auto found = state_.neighbours.find(point);
    return found == state_.neighbours.end() ? nullptr : &found->second;
  }

  Evidence cabling_of(PointId point, const SwitchNeighbour& neighbour) const {
    return {neighbour.at, fmt::format("LLDP: {} is on {} port {}", analysis_.points[point].name,
                                      neighbour.sender.name, neighbour.sender.port)};
  }

  // Without a topology, a lone victim's port may still have counted them.
  std::optional<Suspect> by_own_counters() {
    if (incident_.points.size() != 1 || incident_.streams.empty()) return std::nullopt;
    DropCounts rises = ways_.counts_on_way(incident_.streams[0], incident_.points[0], when_);
    std::erase_if(rises, [&](const DropCount* count) {
      return !count->is_new() || state_.ports[count->port].point != incident_.points[0];
    });
    if (rises.empty() || !accounts_for(rises, incident_.count, when_)) return std::nullopt;
    Suspect suspect{.where = {victims_},
                    .clause = fmt::format("{} {}", victims_, counts_text(rises)),
                    .fix = fix_for(analysis_, weightiest(rises))};
    cite_counters(analysis_, rises, suspect.evidence);
    if (const SwitchNeighbour* neighbour =
            weightiest(rises).at_adapter() ? nullptr : neighbour_of(incident_.points[0])) {
      suspect.where = location_of(neighbour->sender);
      suspect.clause += fmt::format(" from {} port {}", neighbour->sender.name, neighbour->sender.port);
      suspect.evidence.push_back(cabling_of(incident_.points[0], *neighbour));
    }
    return suspect;
  }

  // No link leads to only some of the hosts of two switches. One such switch may be the sender's.
  std::optional<Suspect> on_several_switches() const {
    std::set<std::string> delivering;
    for (const PointId point : incident_.spared) {
      if (const SwitchNeighbour* neighbour = neighbour_of(point))
        delivering.insert(neighbour->sender.chassis);
    }
    Suspect suspect;
    std::map<std::string, size_t> part_of;  // by chassis
    std::vector<std::string> names;
    for (const PointId point : incident_.points) {
      const SwitchNeighbour* neighbour = neighbour_of(point);
      if (neighbour == nullptr || !delivering.contains(neighbour->sender.chassis)) continue;
      const auto [part, added] = part_of.try_emplace(neighbour->sender.chassis, names.size());
      if (added) suspect.parts.push_back({{names.emplace_back(neighbour->sender.name)}});
      if (added && names.size() <= kMostNamed) suspect.evidence.push_back(cabling_of(point, *neighbour));
      suspect.parts[part->second].points.push_back(point);
    }
    if (names.size() < 2) return std::nullopt;
    suspect.where = location_of_all(suspect.parts);
    suspect.clause = fmt::format("no one link fits, since {} each delivered them to other hosts",
                                 listed(names, kMostNamed));
    suspect.fix =
        "check the discards of these hosts' own ports, and look for what hit them all, such as a burst";
    return suspect;
  }

  // LLDP shows each host's switch, but nothing of how the switches are joined.
  std::optional<Suspect> by_lldp() const {
    const SwitchNeighbour* first = neighbour_of(incident_.points[0]);
    if (first == nullptr) return std::nullopt;
    const auto on_it = [&](PointId point) {
      const SwitchNeighbour* neighbour = neighbour_of(point);
      return neighbour != nullptr && neighbour->sender.chassis == first->sender.chassis;
    };
    if (!std::ranges::all_of(incident_.points, on_it)) return std::nullopt;
    const std::string& name = first->sender.name;
    Suspect suspect{.where = {name}};
    for (const PointId point :
         std::span(incident_.points).first(std::min<size_t>(incident_.points.size(), 3)))
      suspect.evidence.push_back(cabling_of(point, *neighbour_of(point)));
    std::vector<PointId> beside;
    std::ranges::copy_if(incident_.spared, std::back_inserter(beside), on_it);
    const bool alone = incident_.points.size() == 1;
    const std::string port = fmt::format("{} port {}", name, first->sender.port);

    if (!beside.empty() && alone) {
      suspect.where = location_of(first->sender);
      suspect.clause = fmt::format("the one link that fits is {}, towards {}", port, victims_);
      suspect.fix = fmt::format("check the discards and errors of {}", port);
    } else if (!beside.empty()) {
      suspect.clause = fmt::format("they share switch {}, which did deliver them to {}", name,
                                   points_text(analysis_, beside));
      suspect.fix =
          fmt::format("check what their ports on {} share: a buffer, a line card or a snooping entry", name);
    } else {
      suspect.clause =
          alone ? fmt::format("it is on {}, and that switch or the way into it may be at fault too", port)
                : fmt::format("they share switch {}", name);
      if (incident_.spared.empty()) {
        suspect.details.emplace_back(
            "no receiver got them, so they may have been lost anywhere from the sender's port on");
      } else if (std::ranges::all_of(incident_.spared,
                                     [&](PointId point) { return neighbour_of(point) != nullptr; })) {
        suspect.details.push_back(fmt::format("none of those who got them is on {}", name));
      }
      suspect.fix =
          fmt::format("check the discards and errors of {}, and of the port by which the traffic enters {}",
                      alone ? port : "their ports", name);
    }
    return suspect;
  }

  const Analysis& analysis_;
  const LinkState& state_;
  const Incident& incident_;
  Interval when_;
  std::string victims_;
  Ways ways_;
};

}  // namespace

std::optional<Suspect> locate_loss(const Analysis& analysis, const Incident& incident) {
  if (incident.code != kFabricLoss || incident.basis == Incident::Basis::same_finding ||
      incident.points.empty())
    return std::nullopt;
  return Locator(analysis, incident).locate();
}

}  // namespace mcscope::analyzer
