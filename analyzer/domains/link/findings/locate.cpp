// The link that lost an incident's messages: one that all who missed them use, and none of those who got
// them.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/link/findings/diagnoses.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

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
    if (const std::vector<DirectedLink> links = shared_links(); !links.empty()) return in_subnet(links);
    if (auto suspect = by_own_counters()) return suspect;
    return by_lldp();
  }

 private:
  struct Candidate {
    DirectedLink link;
    DropCounts rises;
    DropCounts older;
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

  // From the sender on. Empty if the topology lacks a victim, or if no one link fits.
  std::vector<DirectedLink> shared_links() {
    if (!analysis_.fabric) return {};
    std::optional<std::vector<DirectedLink>> shared;
    std::vector<std::pair<Way, bool>> clean;  // and whether it ends at a victim's switch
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
      std::set<NodeId> switches;
      for (const PointId point : receivers(id, incident_.points, true)) {
        const auto port = fabric_port_of(analysis_, point);
        Way way = port ? ways_.between(*source, *port, stream, when_.from) : Way{};
        if (way.steps.empty()) return {};
        switches.insert(way.steps.back()[0].from.node);
        if (stands_in) way.steps.erase(way.steps.begin());
        keep_shared(shared, way);
      }
      for (const PortRef port : spared) {
        Way way = ways_.between(*source, port, stream, when_.from);
        if (way.steps.empty()) continue;
        const bool beside_victim = switches.contains(way.steps.back()[0].from.node);
        clean.emplace_back(std::move(way), beside_victim);
      }
    }
    std::vector<DirectedLink> links = std::move(shared).value_or(std::vector<DirectedLink>{});
    // Two hosts on one switch get a packet by the same way, whichever that is.
    for (const auto& each : clean) {
      std::erase_if(links, [&](const DirectedLink& link) {
        return each.second ? each.first.may_use(link) : each.first.must_use(link);
      });
    }
    return links;
  }

  static void keep_shared(std::optional<std::vector<DirectedLink>>& shared, const Way& way) {
    if (shared) {
      std::erase_if(*shared, [&](const DirectedLink& link) { return !way.may_use(link); });
      return;
    }
    shared.emplace();
    for (const auto& step : way.steps) shared->insert(shared->end(), step.begin(), step.end());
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

  Suspect in_subnet(const std::vector<DirectedLink>& links) const {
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
        clauses.push_back(clause_for(each, each.rises, victims_));
      } else if (!each.rises.empty()) {
        suspect.details.push_back(clause_for(each, each.rises, victims_) +
                                  ", which does not account for this");
      } else if (!each.older.empty()) {
        suspect.details.push_back(clause_for(each, each.older, victims_) +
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
    constexpr size_t kMostNamed = 8;
    suspect.clause = names.size() == 1
                         ? fmt::format("the one link that fits is {}, towards {}", names[0], victims_)
                         : fmt::format("the receivers cannot tell apart {}, towards {}",
                                       listed(names, kMostNamed), victims_);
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
