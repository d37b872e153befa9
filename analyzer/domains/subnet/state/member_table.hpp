// Keeps the groups and their members as the SM holds them, by OpenSM's rules.
#pragma once

#include <functional>

#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {

// When and where something was seen.
struct Stamp {
  Time time = 0;
  FrameRef at;
};

class MemberTable {
 public:
  // `sm_in_view` says whether all of the SM's joins and leaves are being recorded at a time.
  MemberTable(SubnetState& fabric, std::function<bool(Time)> sm_in_view);

  GroupId id_of(const Gid& mgid);
  // Whether the port is a member of any group but a broadcast one.
  bool has_groups(uint64_t guid);

  // The SM's answers.
  void joined(const Transaction& transaction, const wire::mad::McMember& reply, Stamp now);
  void left(const Transaction& transaction, const wire::mad::McMember& reply, Stamp now);
  void leave_refused(const Transaction& transaction, Stamp now);
  // A notice that the group was created or deleted.
  void announced(const Gid& mgid, bool exists, Stamp now);
  // The group was found not to exist.
  void gone(GroupId id, Stamp now);

  // A table's record, which shows the SM at some time from `asked` on.
  void listed(const wire::mad::McMember& record, Time asked, Stamp now);
  void listed_member(const Gid& mgid, const Gid& port, uint8_t join_state, Time asked, Stamp now);
  // The listings since `asked` were complete: what they lacked is gone.
  void members_listed(GroupId id, Time asked, Stamp now);
  void groups_listed(const std::function<bool(uint16_t pkey)>& visible, Time asked, Stamp now);

  // Text has no time, so it only fills in what the MADs left open.
  void group_in_text(const wire::mad::McMember& record, uint64_t given, bool well_known, FrameRef at);
  void member_in_text(const Gid& mgid, const Gid& port, uint8_t join_state, FrameRef at);

  void lose_port(uint64_t guid, MemberPeriod::End why, Stamp now);
  // Drops all that was last confirmed before `before`. With `from_start`, the new SM is seen from its start.
  void sm_started(Time before, bool from_start, Stamp now);

 private:
  struct Member {
    uint32_t period = 0;  // its latest
    Time confirmed = 0;
  };
  struct Live {
    absl::flat_hash_map<uint64_t, Member> members;  // by GUID, past ones too
    uint32_t holders = 0;
    Time confirmed = kAlways;
    Time absent = kAlways;          // when it was last known not to exist
    std::optional<Stamp> orphaned;  // when its last known full member left
    bool took_next_mlid = false;    // its first join looked like its creation
    bool leaked = false;
    bool deletion_announced = false;
  };

  GroupLife* open_life(GroupId id);
  GroupLife& confirm_life(GroupId id, const wire::mad::McMember& record, uint64_t known, const Gid& creator,
                          Stamp now);
  void take_mlid(GroupId id, bool by_join, Stamp now);
  void end_life(GroupId id, MemberPeriod::End why, Stamp now);
  void count_pool(Stamp now);

  MemberPeriod* open_period(GroupId id, uint64_t guid);
  void begin_period(GroupId id, const Gid& gid, uint8_t state, Time from, Stamp now);
  void end_period(GroupId id, MemberPeriod& period, MemberPeriod::End why, Stamp now);
  void drop_member(GroupId id, MemberPeriod& period, MemberPeriod::End why, Stamp now);
  void lost_a_holder(GroupId id, Stamp now);

  SubnetState& fabric_;
  std::function<bool(Time)> sm_in_view_;
  std::deque<Live> live_;
  absl::flat_hash_map<uint64_t, std::vector<GroupId>> groups_of_port_;  // may name groups that it has left
  absl::flat_hash_map<uint16_t, std::vector<GroupId>> groups_of_mlid_;  // empty for one that was freed
  PoolCount pool_;
  bool seen_from_start_ = false;
};

}  // namespace mcscope::analyzer
