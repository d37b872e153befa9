#include "analyzer/domains/subnet/state/subnet_state.hpp"

#include "analyzer/domains/subnet/kinds.hpp"

namespace mcscope::analyzer {

Code code_of_silence(const SubnetState& fabric, const Transaction& transaction) {
  const auto then = [&](const Interval& absence) { return absence.contains(transaction.join.time); };
  return !transaction.sm_status && std::ranges::any_of(fabric.sm_absences, then) ? kSmAbsent
                                                                                 : kJoinUnanswered;
}

bool is_chosen(const FabricGroup& group, const wire::GroupFilter& filter) {
  return filter.admits(group.mgid) || std::ranges::any_of(group.lives, [&](const GroupLife& life) {
           return filter.names(group.mgid, life.record.mlid);
         });
}

std::string_view loss_text(MemberPeriod::End why) {
  using enum MemberPeriod::End;
  switch (why) {
    case group_deleted: return "the group goes with its last full member";
    case sm_restarted: return "the SM starts anew";
    case port_bounced: return "the port's link goes down";
    case reregister: return "the SM tells the port to join again (ClientReregister)";
    default: return "the SM no longer holds the membership";
  }
}

}  // namespace mcscope::analyzer
