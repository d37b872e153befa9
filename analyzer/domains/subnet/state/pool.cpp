#include "analyzer/domains/subnet/state/pool.hpp"

#include <absl/container/flat_hash_set.h>

#include "analyzer/domains/subnet/state/mgids.hpp"

namespace mcscope::analyzer {

namespace mad = wire::mad;

std::optional<NodeId> pool_limiter(const FabricState& fabric) {
  std::optional<NodeId> smallest;
  for (NodeId node = 0; node < fabric.nodes.size(); ++node) {
    const uint16_t capacity = fabric.nodes[node].multicast_capacity;
    if (capacity != 0 && (!smallest || capacity < fabric.nodes[*smallest].multicast_capacity))
      smallest = node;
  }
  return smallest;
}

std::optional<uint32_t> pool_size(const FabricState& fabric) {
  const auto limiter = pool_limiter(fabric);
  if (!limiter) return std::nullopt;
  return std::min<uint32_t>(fabric.nodes[*limiter].multicast_capacity, mad::kLastMlid - mad::kFirstMlid + 1);
}

PoolUse pool_use(const FabricState& fabric, Time time) {
  absl::flat_hash_set<uint16_t> used;
  absl::flat_hash_set<uint16_t> held;
  absl::flat_hash_map<uint64_t, PoolUse::Holder> holders;
  std::map<std::string_view, uint32_t> kinds;
  PoolUse use;
  for (const FabricGroup& group : fabric.groups) {
    const GroupLife* life = group.life_at(time);
    if (life == nullptr || !mad::is_mlid(life->record.mlid)) continue;
    // When it began is unknown, so a group that a join may have created counts from that join.
    if (!life->creator.empty() && life->first_seen > time) continue;
    used.insert(life->record.mlid);
    use.highest = std::max(use.highest, life->record.mlid);
    ++kinds[group_kind(group.mgid)];
    auto members = group.members_at(time);
    std::erase_if(
        members, [](const auto* period) { return (period->join_state & mad::join_state::kHoldsGroup) == 0; });
    for (const MemberPeriod* period : members) {
      PoolUse::Holder& holder = holders[period->gid.guid()];
      holder.gid = period->gid;
      ++holder.groups;
      holder.alone += members.size() == 1 ? 1 : 0;
      held.insert(life->record.mlid);
    }
  }
  use.used = static_cast<uint32_t>(used.size());
  use.without_holder = static_cast<uint32_t>(used.size() - held.size());
  for (const auto& [guid, holder] : holders) use.holders.push_back(holder);
  std::ranges::sort(use.holders, [](const auto& a, const auto& b) {
    return std::tie(b.groups, b.alone, a.gid) < std::tie(a.groups, a.alone, b.gid);
  });
  for (const auto& [name, groups] : kinds) use.kinds.push_back({name, groups});
  std::ranges::stable_sort(use.kinds, std::greater{}, &PoolUse::Kind::groups);
  return use;
}

}  // namespace mcscope::analyzer
