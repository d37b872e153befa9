#include "analyzer/domains/subnet/state/member_table.hpp"

namespace mcscope::analyzer {

namespace mad = wire::mad;

namespace {

using End = MemberPeriod::End;

constexpr uint64_t kAllFields = ~uint64_t{0};

bool holds(uint8_t state) { return (state & mad::join_state::kHoldsGroup) != 0; }

bool could_create(const Transaction& join) {
  return holds(join.request.join_state) && !is_broadcast(join.request.mgid) &&
         (join.component_mask & mad::component::kToCreate) == mad::component::kToCreate;
}

}  // namespace

MemberTable::MemberTable(SubnetState& fabric, std::function<bool(Time)> sm_in_view)
    : fabric_(fabric), sm_in_view_(std::move(sm_in_view)) {}

GroupId MemberTable::id_of(const Gid& mgid) {
  const auto [found, added] = fabric_.group_by_mgid.try_emplace(mgid, static_cast<GroupId>(live_.size()));
  if (added) {
    fabric_.groups.push_back({.mgid = mgid});
    fabric_.transactions_of.emplace_back();
    live_.emplace_back();
  }
  return found->second;
}

GroupLife* MemberTable::open_life(GroupId id) {
  auto& lives = fabric_.groups[id].lives;
  return !lives.empty() && lives.back().when.to == kForever ? &lives.back() : nullptr;
}

GroupLife& MemberTable::confirm_life(GroupId id, const mad::McMember& record, uint64_t known,
                                     const Gid& creator, Stamp now) {
  const bool has_mlid = mad::is_mlid(record.mlid) && (known & mad::component::kMlid) != 0;
  Live& live = live_[id];
  GroupLife* life = open_life(id);
  if (life != nullptr && has_mlid && life->has(mad::component::kMlid) && life->record.mlid != record.mlid) {
    gone(id, now);
    life = nullptr;
  }
  live.confirmed = std::max(live.confirmed, now.time);
  if (life == nullptr) {
    const bool all_seen = seen_from_start_ && sm_in_view_(now.time);
    const bool was_absent = live.absent != kAlways && sm_in_view_(now.time);
    life = &fabric_.groups[id].lives.emplace_back();
    life->first_seen = now.time;
    life->creator = creator;
    life->created = !creator.empty() && (all_seen || was_absent);
    life->when.from = life->created ? now.time : live.absent;
    life->well_known = is_broadcast(record.mgid) || (all_seen && creator.empty());
    life->all_members_known = all_seen || life->created;
    life->at = now.at;
  }
  const bool learnt_mlid = has_mlid && !life->has(mad::component::kMlid);
  if (life->known != known && (life->known & ~known) == 0) {
    life->record = record;
    life->known = has_mlid ? known : known & ~mad::component::kMlid;
    life->at = now.at;
  } else if (learnt_mlid) {
    life->record.mlid = record.mlid;
    life->known |= mad::component::kMlid;
  }
  if (learnt_mlid) take_mlid(id, !creator.empty(), now);
  return *life;
}

void MemberTable::take_mlid(GroupId id, bool by_join, Stamp now) {
  GroupLife& life = fabric_.groups[id].lives.back();
  const uint16_t mlid = life.record.mlid;
  pool_.seen += groups_of_mlid_.contains(mlid) ? 0 : 1;

  // An MLID that is given out again shows that its last group is gone, unless that still has a full member.
  const std::vector<GroupId> earlier = groups_of_mlid_[mlid];
  for (const GroupId other : earlier) {
    const bool may_share =
        is_solicited_node(fabric_.groups[other].mgid) && is_solicited_node(life.record.mgid);
    const bool unheld = by_join && live_[other].holders == 0 && !open_life(other)->well_known;
    if (may_share || (!live_[other].orphaned && !unheld)) continue;
    gone(other, now);
    life.when.from = std::max(life.when.from, now.time);
  }
  auto& sharing = groups_of_mlid_[mlid];
  sharing.push_back(id);
  if (sharing.size() > 1) return;
  // The SM gives out the lowest free MLID; the first is the broadcast group's.
  live_[id].took_next_mlid = by_join && mlid <= mad::kFirstMlid + pool_.seen;
  if (by_join) fabric_.creations.push_back({now.time, life.creator, mlid, life.created, now.at});
  ++pool_.used;
  pool_.highest = std::max(pool_.highest, mlid);
  count_pool(now);
}

void MemberTable::count_pool(Stamp now) {
  fabric_.pool.set(now.time, now.at, pool_);
  fabric_.mlids_in_use.set(now.time, now.at, pool_.used);
}

void MemberTable::end_life(GroupId id, End why, Stamp now) {
  FabricGroup& group = fabric_.groups[id];
  Live& live = live_[id];
  GroupLife& life = group.lives.back();
  for (auto period = group.periods.rbegin(); period != group.periods.rend(); ++period) {
    if (period->life + 1 != group.lives.size()) break;
    if (period->end == End::none) end_period(id, *period, why, now);
  }
  life.when.to = now.time - 1;
  life.ended_at = now.at;
  live.absent = now.time;
  live.orphaned.reset();
  live.took_next_mlid = live.leaked = live.deletion_announced = false;
  if (!life.has(mad::component::kMlid)) return;
  auto& sharing = groups_of_mlid_[life.record.mlid];
  std::erase(sharing, id);
  if (!sharing.empty()) return;
  --pool_.used;
  ++pool_.freed;
  count_pool(now);
}

void MemberTable::gone(GroupId id, Stamp now) {
  if (GroupLife* life = open_life(id)) {
    const auto orphaned = live_[id].orphaned;
    life->ended_unseen = !orphaned;
    const bool unheld = live_[id].holders == 0 && !life->well_known;
    end_life(id, unheld ? End::group_deleted : End::forgotten, orphaned.value_or(now));
  }
  live_[id].absent = now.time;
}

// The SA sends a notice before it answers the join or leave that caused it, and repeats it for each
// subscriber.
void MemberTable::announced(const Gid& mgid, bool exists, Stamp now) {
  const GroupId id = id_of(mgid);
  Live& live = live_[id];
  const GroupLife* life = open_life(id);
  if (exists) {
    if (life == nullptr || live.orphaned) gone(id, now);
    return;
  }
  if (life == nullptr || life->well_known) return;
  const auto& transactions = fabric_.transactions_of[id];
  const Transaction* last = transactions.empty() ? nullptr : &fabric_.transactions[transactions.back()];
  if (last != nullptr && last->join.leave && !last->sm_status) {
    live.deletion_announced = true;
  } else if (live.holders == 0) {
    live.orphaned = live.orphaned.value_or(now);
    gone(id, now);
  } else if (now.time - live.confirmed > kSecond) {
    gone(id, now);
  }
}

MemberPeriod* MemberTable::open_period(GroupId id, uint64_t guid) {
  const auto found = live_[id].members.find(guid);
  if (found == live_[id].members.end()) return nullptr;
  MemberPeriod& period = fabric_.groups[id].periods[found->second.period];
  return period.end == End::none ? &period : nullptr;
}

bool MemberTable::has_groups(uint64_t guid) {
  const auto groups = groups_of_port_.find(guid);
  return groups != groups_of_port_.end() && std::ranges::any_of(groups->second, [&](GroupId id) {
           return !is_broadcast(fabric_.groups[id].mgid) && open_period(id, guid) != nullptr;
         });
}

void MemberTable::begin_period(GroupId id, const Gid& gid, uint8_t state, Time from, Stamp now) {
  FabricGroup& group = fabric_.groups[id];
  Live& live = live_[id];
  if (MemberPeriod* period = open_period(id, gid.guid())) {
    live.members[gid.guid()].confirmed = now.time;
    if (period->join_state == state) return;
    end_period(id, *period, End::changed, now);
    from = now.time;
  } else {
    groups_of_port_[gid.guid()].push_back(id);
  }
  live.members[gid.guid()] = {static_cast<uint32_t>(group.periods.size()), now.time};
  group.periods.push_back({.gid = gid,
                           .when = {from, kForever},
                           .began_at = now.at,
                           .life = static_cast<uint32_t>(group.lives.size() - 1),
                           .join_state = state});
  live.holders += holds(state) ? 1 : 0;
  // Whatever joins a group shows that it is still there.
  live.orphaned.reset();
}

void MemberTable::end_period(GroupId id, MemberPeriod& period, End why, Stamp now) {
  period.when.to = now.time - 1;
  period.ended_at = now.at;
  period.end = why;
  live_[id].holders -= holds(period.join_state) ? 1 : 0;
  auto& confirmed = live_[id].members[period.gid.guid()].confirmed;
  confirmed = std::max(confirmed, now.time);
}

void MemberTable::drop_member(GroupId id, MemberPeriod& period, End why, Stamp now) {
  end_period(id, period, why, now);
  if (holds(period.join_state)) lost_a_holder(id, now);
}

void MemberTable::lost_a_holder(GroupId id, Stamp now) {
  Live& live = live_[id];
  const GroupLife* life = open_life(id);
  if (life == nullptr || live.holders > 0 || live.leaked) return;
  const bool was_last = (life->all_members_known || live.took_next_mlid) && sm_in_view_(now.time);
  if (!was_last && !live.deletion_announced) {
    if (!life->well_known) live.orphaned = now;
  } else if (!life->well_known) {
    end_life(id, End::group_deleted, now);
  } else {
    for (MemberPeriod& period : fabric_.groups[id].periods) {
      if (period.end == End::none) end_period(id, period, End::group_deleted, now);
    }
  }
}

void MemberTable::joined(const Transaction& transaction, const mad::McMember& reply, Stamp now) {
  const Gid& gid = transaction.join.gid;
  const GroupId id = transaction.group;
  confirm_life(id, reply, kAllFields, could_create(transaction) ? gid : Gid{}, now);
  const MemberPeriod* before = open_period(id, gid.guid());
  const uint8_t state = transaction.request.join_state | reply.join_state;
  begin_period(id, gid, before != nullptr ? before->join_state | state : state, now.time, now);
}

void MemberTable::left(const Transaction& transaction, const mad::McMember& reply, Stamp now) {
  const Gid& gid = transaction.join.gid;
  const GroupId id = transaction.group;
  const uint8_t leaving = transaction.request.join_state;
  if (open_period(id, gid.guid()) == nullptr) {
    // Only a member can leave, so it joined unseen.
    const bool first_news = !live_[id].members.contains(gid.guid());
    const GroupLife& life = confirm_life(id, transaction.request, mad::component::kMgid, {}, now);
    begin_period(id, gid, leaving | reply.join_state, first_news ? life.when.from : now.time, now);
  }
  MemberPeriod& period = *open_period(id, gid.guid());
  const uint8_t before = period.join_state;
  const uint8_t expected = before & ~leaving;
  // OpenSM answers with the state that remains; other SMs echo the request.
  const bool echoed = leaving == 0 || (reply.join_state & leaving) != 0;
  const uint8_t remaining = echoed && leaving != 0 ? expected : reply.join_state;
  // OpenSM removes a port that gives up one of two full states, yet goes on counting it.
  if (holds(expected) && remaining == 0) live_[id].leaked = true;
  if (remaining == 0) return drop_member(id, period, End::left, now);
  begin_period(id, gid, remaining, now.time, now);
  if (holds(before) && !holds(remaining)) lost_a_holder(id, now);
}

void MemberTable::leave_refused(const Transaction& transaction, Stamp now) {
  MemberPeriod* period = open_period(transaction.group, transaction.join.gid.guid());
  const uint8_t leaving = transaction.request.join_state;
  if (period == nullptr || leaving == 0 || (leaving & ~period->join_state) != 0) return;
  // A retry is refused if the first attempt worked and only its reply was lost.
  const bool retried =
      std::ranges::any_of(transaction.sightings, [](const auto& seen) { return seen.requests > 1; });
  if (!retried && live_[transaction.group].orphaned) return gone(transaction.group, now);
  const End lost = holds(period->join_state) ? End::forgotten : End::group_deleted;
  drop_member(transaction.group, *period, retried ? End::left : lost, now);
}

void MemberTable::listed(const mad::McMember& record, Time asked, Stamp now) {
  const GroupId id = id_of(record.mgid);
  if (open_life(id) == nullptr && live_[id].absent >= asked) return;
  confirm_life(id, record, kAllFields, {}, now);
  listed_member(record.mgid, record.port_gid, record.join_state, asked, now);
}

void MemberTable::listed_member(const Gid& mgid, const Gid& port, uint8_t join_state, Time asked, Stamp now) {
  const GroupId id = id_of(mgid);
  const GroupLife* life = open_life(id);
  if (life == nullptr || port.guid() == 0 || join_state == 0) return;
  const auto earlier = live_[id].members.find(port.guid());
  const bool first_news = earlier == live_[id].members.end();
  if (!first_news && earlier->second.confirmed > asked) return;
  begin_period(id, port, join_state, first_news && !life->all_members_known ? life->when.from : now.time,
               now);
}

void MemberTable::members_listed(GroupId id, Time asked, Stamp now) {
  GroupLife* life = open_life(id);
  if (life == nullptr || live_[id].confirmed < asked) return;
  for (MemberPeriod& period : fabric_.groups[id].periods) {
    if (period.end == End::none && live_[id].members[period.gid.guid()].confirmed < asked) {
      end_period(id, period, End::forgotten, now);
    }
  }
  life->all_members_known = true;
}

void MemberTable::groups_listed(const std::function<bool(uint16_t)>& visible, Time asked, Stamp now) {
  for (GroupId id = 0; id < live_.size(); ++id) {
    const GroupLife* life = open_life(id);
    if (life != nullptr && live_[id].confirmed < asked && life->has(mad::component::kPkey) &&
        visible(life->record.pkey & 0x7fff)) {
      gone(id, now);
    }
  }
}

void MemberTable::group_in_text(const mad::McMember& record, uint64_t given, bool well_known, FrameRef at) {
  const GroupId id = id_of(record.mgid);
  const GroupLife* known = open_life(id);
  if (known == nullptr && !fabric_.groups[id].lives.empty()) return;
  if (known != nullptr && known->has(mad::component::kMlid) && known->record.mlid != record.mlid) return;
  const bool is_new = known == nullptr;
  // It must not evict a group that the MADs showed later on the same MLID.
  const auto orphaned = [&](GroupId other) { return live_[other].orphaned.has_value(); };
  if (const auto users = groups_of_mlid_.find(record.mlid);
      users != groups_of_mlid_.end() && is_new && std::ranges::any_of(users->second, orphaned)) {
    return;
  }
  GroupLife& life =
      confirm_life(id, record, given | mad::component::kMgid | mad::component::kMlid, {}, {kAlways, at});
  if (is_new) life.all_members_known = false;
  life.well_known = life.well_known || well_known;
}

void MemberTable::member_in_text(const Gid& mgid, const Gid& port, uint8_t join_state, FrameRef at) {
  const GroupId id = id_of(mgid);
  if (fabric_.groups[id].lives.empty())
    confirm_life(id, {.mgid = mgid}, mad::component::kMgid, {}, {kAlways, at});
  const GroupLife* life = open_life(id);
  if (life == nullptr || life->all_members_known || live_[id].members.contains(port.guid())) return;
  begin_period(id, port, join_state, life->when.from, {kAlways, at});
}

void MemberTable::lose_port(uint64_t guid, End why, Stamp now) {
  const auto groups = groups_of_port_.extract(guid);
  if (groups.empty()) return;
  for (const GroupId id : groups.mapped()) {
    if (MemberPeriod* period = open_period(id, guid)) drop_member(id, *period, why, now);
  }
}

void MemberTable::sm_started(Time before, bool from_start, Stamp now) {
  for (GroupId id = 0; id < live_.size(); ++id) {
    if (open_life(id) == nullptr) continue;
    if (live_[id].confirmed < before) {
      end_life(id, End::sm_restarted, now);
      continue;
    }
    for (MemberPeriod& period : fabric_.groups[id].periods) {
      if (period.end == End::none && live_[id].members[period.gid.guid()].confirmed < before) {
        end_period(id, period, End::sm_restarted, now);
      }
    }
  }
  absl::erase_if(groups_of_mlid_, [](const auto& entry) { return entry.second.empty(); });
  pool_.seen = pool_.used;
  pool_.highest = 0;
  for (const auto& [mlid, groups] : groups_of_mlid_) pool_.highest = std::max(pool_.highest, mlid);
  count_pool(now);
  seen_from_start_ = from_start;
}

}  // namespace mcscope::analyzer
