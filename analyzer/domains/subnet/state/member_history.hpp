// Sets what a port asked for beside what the SM held.
#pragma once

#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {

// One port and one group.
struct MemberHistory {
  Gid gid;
  std::vector<Membership> wanted;  // from asking to join until asking to leave, whatever the SM made of it
  std::vector<Outage> outages;
};

enum class Histories : uint8_t { all, troubled };

// By GUID. With `troubled`, only those that have outages, and without `wanted`.
std::vector<MemberHistory> member_histories(const SubnetState& fabric, GroupId group, Histories which);

}  // namespace mcscope::analyzer
