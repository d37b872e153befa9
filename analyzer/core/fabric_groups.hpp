// An InfiniBand subnet's multicast groups and their members, over time.
#pragma once

#include "analyzer/core/basics.hpp"
#include "wire/mad/sa.hpp"

namespace mcscope::analyzer {

using GroupId = uint32_t;

// A group from its creation to its deletion: it has one MLID.
struct GroupLife {
  Interval when;  // if the creation was not seen, it starts as early as it may have
  Time first_seen = 0;
  wire::mad::McMember record;
  uint64_t known = 0;  // wire::mad::component bits: which of the record's fields are
  FrameRef at;         // where the record was seen
  FrameRef ended_at;
  Gid creator;                     // the first port seen to join with all that creating takes, if any
  bool created = false;            // certainly by that join
  bool well_known = false;         // the SM keeps it without members
  bool all_members_known = false;  // so its deletion can be told
  bool ended_unseen = false;       // it was found gone; `when` ends no earlier than it did

  bool has(uint64_t component) const { return (known & component) != 0; }
};

// A time in which the SM held one port in one join state.
struct MemberPeriod {
  enum class End : uint8_t {
    none,
    left,
    changed,        // another period follows, with another state
    group_deleted,  // with its last full member
    sm_restarted,
    port_bounced,
    reregister,  // the SM told the port to join again
    forgotten,   // the SM was found not to hold it any more
  };

  Gid gid;
  Interval when;  // from kAlways if the join was not seen
  FrameRef began_at;
  FrameRef ended_at;
  uint32_t life = 0;
  uint8_t join_state = 0;
  End end = End::none;

  bool receives() const { return (join_state & wire::mad::join_state::kReceives) != 0; }
  bool lost() const { return end > End::changed; }
};

struct FabricGroup {
  Gid mgid;
  std::vector<GroupLife> lives;
  std::vector<MemberPeriod> periods;  // in the order in which they were learnt

  const GroupLife* life_at(Time time) const;
  // The members at a time; kForever for those at the end.
  std::vector<const MemberPeriod*> members_at(Time time) const;
};

// Whether sockets use the group. Verbs programs may, too.
bool is_ipoib(const Gid& mgid);
bool is_broadcast(const Gid& mgid);
// Whether a packet or attachment with this MLID misses the group at that time: the life that it should
// follow.
const GroupLife* life_with_other_mlid(const FabricGroup& group, uint16_t mlid, Time time);

}  // namespace mcscope::analyzer
