#include "analyzer/core/fabric_groups.hpp"

namespace mcscope::analyzer {

const GroupLife* FabricGroup::life_at(Time time) const {
  for (auto life = lives.rbegin(); life != lives.rend(); ++life) {
    if (life->when.contains(time)) return &*life;
  }
  return nullptr;
}

std::vector<const MemberPeriod*> FabricGroup::members_at(Time time) const {
  std::vector<const MemberPeriod*> members;
  for (const MemberPeriod& period : periods) {
    if (period.when.contains(time)) members.push_back(&period);
  }
  return members;
}

bool is_ipoib(const Gid& mgid) { return mgid.bytes[3] == 0x1b && pkey_of(mgid); }

bool is_broadcast(const Gid& mgid) {
  return (mgid.prefix() & 0xff00'ffff'0000'ffff) == 0xff00'401b'0000'0000 && mgid.guid() == 0xffff'ffff;
}

const GroupLife* life_with_other_mlid(const FabricGroup& group, uint16_t mlid, Time time) {
  const GroupLife* life = group.life_at(time);
  if (life == nullptr || !wire::mad::is_mlid(life->record.mlid) || !wire::mad::is_mlid(mlid)) return nullptr;
  const bool maybe_later = !life->creator.empty() && time < life->first_seen;
  return life->record.mlid == mlid || maybe_later ? nullptr : life;
}

}  // namespace mcscope::analyzer
