#include "analyzer/domains/subnet/state/timeline.hpp"

#include <fmt/core.h>

namespace mcscope::analyzer {
namespace {

std::string outcome_text(const SubnetState& fabric, TransactionId id) {
  const Transaction& transaction = fabric.transactions[id];
  switch (transaction.join.result) {
    case Join::Result::ok: return {};
    case Join::Result::rejected:
      return (transaction.join.cause == "sm-absent" ? ": " : ": refused, ") + fabric.refusals.at(id).reason;
    case Join::Result::unanswered:
      return transaction.accepted() ? ": accepted, but the port got no answer" : ": no answer";
    default: return ": no answer yet";
  }
}

void add_lives(const FabricGroup& group, const std::string& name, std::vector<TimelineEvent>& timeline) {
  uint16_t before = 0;
  for (const GroupLife& life : group.lives) {
    if (!life.has(wire::mad::component::kMlid)) continue;
    const uint16_t mlid = life.record.mlid;
    if (life.first_seen != kAlways) {
      std::string text =
          fmt::format("{} {} MLID {:#06x}", name, life.created ? "is created with" : "has", mlid);
      if (before != 0 && before != mlid) text += fmt::format("; it had {:#06x}", before);
      timeline.push_back({life.first_seen, "mlid", std::move(text), group.mgid, std::nullopt, life.at,
                          TimelineEvent::Effect::new_mlid});
    }
    if (life.when.to != kForever) {
      timeline.push_back({life.when.to + 1, "mlid",
                          fmt::format("{} is {}, and MLID {:#06x} is free of it", name,
                                      life.ended_unseen ? "found gone" : "deleted", mlid),
                          group.mgid, std::nullopt, life.ended_at, TimelineEvent::Effect::new_mlid});
    }
    before = mlid;
  }
}

TimelineEvent::Effect effect_of(const Join& join) {
  if (join.result == Join::Result::rejected) return TimelineEvent::Effect::refused;
  return join.leave ? TimelineEvent::Effect::left : TimelineEvent::Effect::joined;
}

}  // namespace

void add_timeline(const SubnetState& fabric, const std::vector<bool>& group_wanted,
                  std::vector<TimelineEvent>& timeline) {
  for (const SmStart& start : fabric.sm_starts) {
    timeline.push_back({start.time, "sm",
                        fmt::format("the SM {}: {}", start.restart ? "restarts" : "starts", start.sign),
                        std::nullopt, std::nullopt, start.at});
  }
  for (GroupId id = 0; id < fabric.groups.size(); ++id) {
    if (!group_wanted[id]) continue;
    const FabricGroup& group = fabric.groups[id];
    const std::string name = group_text(group.mgid);
    for (const TransactionId index : fabric.transactions_of[id]) {
      const Transaction& transaction = fabric.transactions[index];
      const Join& join = transaction.join;
      const uint8_t state = transaction.request.join_state;
      timeline.push_back(
          {join.time, join.leave ? "leave" : "join",
           fmt::format("{} {} {}{}{}", fabric.name_of(join.gid), join.leave ? "leaves" : "joins", name,
                       state > 1 ? " as " + wire::mad::join_state_text(state) : "",
                       outcome_text(fabric, index)),
           group.mgid, std::nullopt, transaction.first_frame(), effect_of(join)});
    }
    add_lives(group, name, timeline);
    for (const MemberPeriod& period : group.periods) {
      if (!period.lost()) continue;
      timeline.push_back(
          {period.when.to + 1, "dropped",
           fmt::format("{} is dropped from {}: {}", fabric.name_of(period.gid), name, loss_text(period.end)),
           group.mgid, std::nullopt, period.ended_at});
    }
  }
}

}  // namespace mcscope::analyzer
