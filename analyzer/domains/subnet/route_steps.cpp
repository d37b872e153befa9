// One message's way through the switches, towards each point.
#include <fmt/core.h>

#include "analyzer/domains/subnet/domain.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {
namespace {

using State = Journey::Step::State;

std::optional<uint16_t> dlid_at(const Stream& stream, Time time) {
  for (const Stream::Sighting& sighting : stream.sightings) {
    for (const MarkingUse& use : sighting.markings) {
      if (use.marking.dlid && use.when.contains(time)) return use.marking.dlid;
    }
  }
  return std::nullopt;
}

Journey::Step step_to(const SubnetState& fabric, uint16_t mlid, const Walk& walk, const Gid& member,
                      Time time) {
  Journey::Step step{.stage = "route"};
  if (const auto arrival = walk.arrivals.find(member.guid()); arrival != walk.arrivals.end()) {
    std::string way;
    for (std::optional<size_t> hop = arrival->second; hop; hop = walk.hops[*hop].parent) {
      way.insert(0, fabric.node_name(walk.hops[*hop].in.node) + " > ");
    }
    step.text = fmt::format("MLID {:#06x} goes {}{}", mlid, way, fabric.name_of(member));
    const PortRef last = entry_of(fabric, member).value_or(walk.hops[arrival->second].in);
    step.frames.push_back(fabric.nodes[last.node].table.source(mlid, last.number, time));
    if (!walk.second_entries.empty()) {
      step.state = State::doubled;
      step.cause = kRouteLoop;
      step.text +=
          fmt::format(", and round a loop at {}", fabric.port_name(walk.second_entries.front().second));
    }
  } else if (auto gap = route_gap(fabric, mlid, walk, member, time)) {
    step.state = State::failed;
    step.cause = kRouteMissing;
    step.text = std::move(gap->text);
    step.frames.push_back(gap->at);
  } else {
    step.state = State::unknown;
    step.text = walk.unknown.empty() ? "its place in the fabric was not seen"
                                     : fmt::format("the table or cabling of {} was not seen",
                                                   fabric.node_name(walk.unknown.front()));
  }
  return step;
}

}  // namespace

std::vector<Journey::Step> route_steps(const Analysis& analysis, const Stream& stream, Time time) {
  const FabricGroup* group = analysis.fabric ? group_of(*analysis.fabric, stream) : nullptr;
  const GroupLife* life = group != nullptr ? group->life_at(time) : nullptr;
  if (life == nullptr || !life->has(wire::mad::component::kMlid)) return {};
  const SubnetState& fabric = *analysis.state<SubnetState>();
  const auto sender = sender_port_of(fabric, stream);
  if (const auto dlid = dlid_at(stream, time); dlid && life_with_other_mlid(*group, *dlid, time) != nullptr) {
    return {{.stage = "route",
             .where = sender ? fabric.name_of(*sender) : sender_text(stream),
             .state = State::failed,
             .text = fmt::format("sent to MLID {:#06x}, but the group has {:#06x}", *dlid, life->record.mlid),
             .cause = kMlidStale,
             .frames = {life->at}}};
  }
  const auto entry = sender ? entry_of(fabric, *sender) : std::nullopt;
  if (!entry) return {};
  const Walk walk = walk_route(fabric, life->record.mlid, *entry, time);
  std::vector<Journey::Step> steps;
  for (const MemberPeriod* member : group->members_at(time)) {
    const auto point = analysis.owner_of(member->gid);
    if (!point || !member->receives() || member->gid.guid() == sender.value_or(Gid{}).guid()) continue;
    steps.push_back(step_to(fabric, life->record.mlid, walk, member->gid, time));
    steps.back().where = analysis.points[*point].name;
    steps.back().place = *point;
  }
  return steps;
}

}  // namespace mcscope::analyzer
