#include "analyzer/domains/subnet/state/route_checks.hpp"

#include "analyzer/domains/subnet/state/each_group.hpp"

namespace mcscope::analyzer {
namespace {

// A write that follows the last reading may be for a leave that could not be seen.
std::vector<const MemberPeriod*> sure_members(const SubnetState& fabric, GroupId id, uint16_t mlid,
                                              Time time) {
  auto members = fabric.groups[id].members_at(time);
  const auto readings = fabric.table_readings.of(mlid);
  const bool read_then =
      std::ranges::any_of(readings, [&](const TableReading& one) { return one.when.to == time; });
  if (!read_then &&
      fabric.table_readings.last_write(mlid) > (readings.empty() ? kAlways : readings.back().when.to))
    std::erase_if(members,
                  [&](const MemberPeriod* member) { return member->gid.guid() == fabric.unseen_joiner; });
  return members;
}

// A recording may end between a join and the tables that follow it, so a gap counts only if the SM had its
// turn.
void check_at_end(const SubnetState& fabric, GroupId id, std::vector<CheckedRoute>& routes) {
  const FabricGroup& group = fabric.groups[id];
  const GroupLife* life = group.life_at(kForever);
  if (life == nullptr || !life->has(wire::mad::component::kMlid)) return;
  const uint16_t mlid = life->record.mlid;
  const auto members = sure_members(fabric, id, mlid, kForever);
  if (members.empty()) return;
  RouteCheck check = check_route(fabric, mlid, members, kForever);
  const auto& transactions = fabric.transactions_of[id];
  const Transaction* last = transactions.empty() ? nullptr : &fabric.transactions[transactions.back()];
  const bool had_time = last != nullptr && std::ranges::any_of(fabric.points, [&](const auto& point) {
                          return point.second.at_sm && point.second.when.to - last->join.time >= kSecond;
                        });
  std::erase_if(check.gaps, [&](const RouteGap& gap) {
    const MulticastTable& table = fabric.nodes[gap.lacking.node].table;
    const auto* block = table.block_of(mlid, gap.lacking.number);
    if (last == nullptr || block == nullptr || table.listing_of(mlid) != nullptr) return false;
    const bool seen_since = last->sm_status && block->last_seen > last->join.time;
    return !seen_since && !(had_time && block->written);
  });
  routes.push_back({id, mlid, kForever, members.size(), std::move(check)});
}

// `known` says whether a switch's table is known for that time.
template <class Known>
void check_at(const SubnetState& fabric, GroupId id, const GroupLife& life, Time time, const Known& known,
              std::vector<CheckedRoute>& routes) {
  auto members = sure_members(fabric, id, life.record.mlid, time);
  // A membership may have been lost well before that was noticed.
  std::erase_if(members, [](const MemberPeriod* member) { return member->lost(); });
  if (members.size() < 2) return;
  RouteCheck check = check_route(fabric, life.record.mlid, members, time);
  std::erase_if(check.gaps, [&](const RouteGap& gap) { return !known(gap.lacking.node); });
  if (!std::ranges::all_of(check.cycle, known, &PortRef::node)) check.cycle.clear();
  routes.push_back({id, life.record.mlid, time, members.size(), std::move(check)});
}

void check_readings(const SubnetState& fabric, GroupId id, const GroupLife& life,
                    std::vector<CheckedRoute>& routes) {
  const uint16_t mlid = life.record.mlid;
  const auto readings = fabric.table_readings.of(mlid);
  for (const TableReading& reading : readings) {
    const Time time = reading.when.to;
    if (!life.when.contains(reading.when.from) || !life.when.contains(time)) continue;
    const bool as_at_end = &reading == &readings.back() && fabric.table_readings.last_write(mlid) < time &&
                           std::ranges::none_of(fabric.transactions_of[id], [&](TransactionId one) {
                             return fabric.transactions[one].join.time > time;
                           });
    if (as_at_end || !was_settled(fabric, id, reading)) continue;
    check_at(
        fabric, id, life, time, [&](NodeId node) { return reading.switches.contains(node); }, routes);
  }
}

// Programs come and go, and their traffic most likely ran in the longest time without a change.
void check_longest_calm(const SubnetState& fabric, GroupId id, const GroupLife& life,
                        std::vector<CheckedRoute>& routes) {
  const uint16_t mlid = life.record.mlid;
  if (fabric.table_readings.last_write(mlid) == kAlways) return;
  std::vector<std::pair<Time, int>> changes;
  for (const MemberPeriod& period : fabric.groups[id].periods) {
    if (!period.when.overlaps(life.when)) continue;
    changes.emplace_back(std::max(period.when.from, fabric.when.from), 1);
    if (period.when.to != kForever) changes.emplace_back(period.when.to, -1);
  }
  std::ranges::sort(changes);
  Interval calm{0, 0};
  int members = 0;
  for (size_t index = 0; index + 1 < changes.size(); ++index) {
    members += changes[index].second;
    const Interval until_next{changes[index].first, changes[index + 1].first};
    if (members >= 2 && until_next.to - until_next.from > calm.to - calm.from) calm = until_next;
  }
  const bool sm_seen = std::ranges::any_of(fabric.points, [&](const auto& point) {
    return point.second.at_sm && point.second.when.contains(calm.from) && point.second.when.contains(calm.to);
  });
  if (calm.to - calm.from < 2 * kRoutingTime || !sm_seen) return;
  const Time time = calm.from + (calm.to - calm.from) / 2;
  check_at(
      fabric, id, life, time, [&](NodeId node) { return fabric.table_readings.followed(node, mlid, time); },
      routes);
}

}  // namespace

bool was_settled(const SubnetState& fabric, GroupId group, const TableReading& reading) {
  // The SM may write a table a moment before its answer is seen.
  const Interval near{reading.when.from - kSecond / 2, reading.when.to + kSecond / 10};
  return std::ranges::none_of(fabric.transactions_of[group], [&](TransactionId id) {
    const Transaction& transaction = fabric.transactions[id];
    return transaction.accepted() && near.overlaps({transaction.join.time, transaction.answered});
  });
}

std::vector<CheckedRoute> check_routes(const SubnetState& fabric) {
  const auto has_table = [](const FabricNode& node) {
    return !node.table.blocks.empty() || !node.table.listings.empty();
  };
  if (std::ranges::none_of(fabric.nodes, has_table)) return {};
  return from_each_group<CheckedRoute>(fabric, [&](GroupId id, std::vector<CheckedRoute>& routes) {
    check_at_end(fabric, id, routes);
    if (fabric.groups[id].periods.size() < 2) return;
    for (const GroupLife& life : fabric.groups[id].lives) {
      if (!life.has(wire::mad::component::kMlid)) continue;
      check_readings(fabric, id, life, routes);
      check_longest_calm(fabric, id, life, routes);
    }
  });
}

}  // namespace mcscope::analyzer
