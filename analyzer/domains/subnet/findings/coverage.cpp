// How far the evidence about joins and routes reaches.
#include <fmt/core.h>

#include <set>

#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Points = std::set<PointId>;

void add_coverage(const FabricCase& of, Coverage::Stage stage, bool checked, const Points& points,
                  std::string note) {
  of.out.coverage.push_back({stage, checked, {points.begin(), points.end()}, std::move(note)});
}

// The points that take part in some InfiniBand stream, but for `except`.
Points others_on_fabric(const FabricCase& of, const Points& except) {
  Points points;
  for (const Row& row : of.analysis.rows) {
    const PointId point = of.analysis.places[row.place].point;
    if (of.causes.group_sent_to(of.analysis.streams[row.stream]) != nullptr && !except.contains(point))
      points.insert(point);
  }
  return points;
}

// Finds the owners of many ports, of which few are points.
class Owners {
 public:
  explicit Owners(const SubnetState& fabric) {
    for (const auto& [point, gid] : fabric.gid_by_point) by_guid_[gid.guid()] = point;
  }
  void add(const Gid& port, Points& points) const {
    if (const auto found = by_guid_.find(port.guid()); found != by_guid_.end()) points.insert(found->second);
  }

 private:
  absl::flat_hash_map<uint64_t, PointId> by_guid_;
};

void cover_joins(const FabricCase& of, const Owners& owners) {
  Points points;
  size_t joins = 0;
  size_t members = 0;
  for (GroupId id = 0; id < of.fabric.groups.size(); ++id) {
    const FabricGroup& group = of.fabric.groups[id];
    if (!of.chosen(group)) continue;
    for (const TransactionId index : of.fabric.transactions_of[id]) {
      const Join& join = of.fabric.transactions[index].join;
      if (join.leave || join.result == Join::Result::pending) continue;
      ++joins;
      owners.add(join.gid, points);
    }
    members += group.periods.size();
    for (const MemberPeriod& period : group.periods) owners.add(period.gid, points);
  }
  const bool checked = joins + members > 0;
  if (checked) {
    add_coverage(of, Coverage::Stage::join, true, points,
                 joins > 0 ? counted(joins, "join") + " with the SA"
                           : counted(members, "membership") + " that the SA lists");
  }
  if (const Points rest = others_on_fabric(of, points); !rest.empty() || !checked)
    add_coverage(of, Coverage::Stage::join, false, rest,
                 "capture while the programs join, or add a snapshot");
}

void cover_routes(const FabricCase& of, const Owners& owners) {
  Points points;
  absl::flat_hash_set<GroupId> groups;
  for (const CheckedRoute& route : of.fabric.routes) {
    const FabricGroup& group = of.fabric.groups[route.group];
    if (!route.check.followed || route.members < 2 || !of.chosen(group)) continue;
    groups.insert(route.group);
    // Beside traffic, only the routes of its groups say anything about a point.
    if (!of.analysis.streams.empty() && !of.causes.has_streams(group)) continue;
    for (const MemberPeriod* member : group.members_at(route.time)) owners.add(member->gid, points);
  }
  if (!groups.empty())
    add_coverage(of, Coverage::Stage::route, true, points,
                 "the switches' tables for " + counted(groups.size(), "group"));
  if (const Points rest = others_on_fabric(of, points); !rest.empty() || groups.empty())
    add_coverage(of, Coverage::Stage::route, false, rest,
                 "add a snapshot that is taken while the programs run");
}

}  // namespace

void state_coverage(const FabricCase& of) {
  const Owners owners(of.fabric);
  cover_joins(of, owners);
  cover_routes(of, owners);
}

// Whoever runs `mcscope capture` asks about packets, and good joins alone do not answer that.
void ask_about_data(const FabricCase& of) {
  const auto captures = [&](PointId point) {
    return !of.analysis.points[point].backend.empty() && !of.analysis.places[point].watched.empty();
  };
  if (!of.analysis.streams.empty() ||
      std::ranges::none_of(of.fabric.points, captures, [](const auto& entry) { return entry.first; }))
    return;
  std::set<Gid> groups;
  for (const Transaction& transaction : of.fabric.transactions) {
    const FabricGroup& group = of.fabric.groups[transaction.group];
    if (transaction.join.leave || !transaction.accepted() || is_link_control(group.mgid) || !of.chosen(group))
      continue;
    // The hosts' domain asks about the verbs programs of the captured hosts.
    const auto point = of.analysis.owner_of(transaction.join.gid);
    if (is_ipoib(group.mgid) || !point || !captures(*point)) groups.insert(group.mgid);
  }
  if (groups.empty()) return;
  of.out.open_questions.push_back(
      {fmt::format("no input holds a packet of {}, which {} joined",
                   groups.size() == 1 ? group_text(*groups.begin()) : counted(groups.size(), "group"),
                   groups.size() == 1 ? "was" : "were"),
       "capture at the sender and at a receiver while they run; for verbs programs, with `mcscope capture "
       "--backend mirror` or `mcscope run`"});
}

}  // namespace mcscope::analyzer
