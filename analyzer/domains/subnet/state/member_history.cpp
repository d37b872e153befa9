#include "analyzer/domains/subnet/state/member_history.hpp"
#include "analyzer/domains/subnet/kinds.hpp"

namespace mcscope::analyzer {
namespace {

namespace join_state = wire::mad::join_state;
using End = MemberPeriod::End;

struct MemberEvent {
  enum class Kind : uint8_t { lost, transaction, held };

  uint64_t guid = 0;
  Time time = 0;
  Kind kind = Kind::transaction;
  uint32_t index = 0;  // of the transaction or period

  auto operator<=>(const MemberEvent&) const = default;
};

class HistoryBuilder {
 public:
  HistoryBuilder(const SubnetState& fabric, GroupId group, bool with_wants)
      : fabric_(fabric), group_(group), with_wants_(with_wants) {}

  void take(const MemberEvent& event) {
    if (event.kind == MemberEvent::Kind::transaction) {
      const Transaction& transaction = fabric_.transactions[event.index];
      history_.gid = transaction.join.gid;
      return transaction.join.leave ? leave(transaction) : join(transaction, event.index);
    }
    const MemberPeriod& period = fabric_.groups[group_].periods[event.index];
    history_.gid = period.gid;
    event.kind == MemberEvent::Kind::lost ? lost(period) : held(period);
  }

  MemberHistory finish() { return std::move(history_); }

 private:
  void want(uint8_t state, Time from, bool joined, FrameRef at, std::string_view note) {
    const bool received = (wanted_ & join_state::kReceives) != 0;
    wanted_ |= state;
    if (!with_wants_ || received || (state & join_state::kReceives) == 0) return;
    history_.wanted.push_back({.when = {from, kForever},
                               .joined = joined,
                               .address = history_.gid,
                               .evidence = {at, std::string(note)}});
  }

  Outage* open_outage() {
    return !history_.outages.empty() && history_.outages.back().when.to == kForever ? &history_.outages.back()
                                                                                    : nullptr;
  }

  void begin_outage(Code code, uint8_t state, Time from, std::vector<Evidence> evidence,
                    End why = End::none) {
    if (Outage* open = open_outage()) {
      if (open->code == code) return;
      open->when.to = from;
    }
    history_.outages.push_back(
        {code, group_, history_.gid, state, {from, kForever}, false, why, std::move(evidence)});
  }

  // The SM's own account: it follows each accepted join, and stands in for one that was not seen.
  void held(const MemberPeriod& period) {
    held_ = period.join_state;
    if (Outage* open = open_outage(); open != nullptr && (open->join_state & held_) != 0) {
      open->when.to = period.when.from;
      open->rejoined = true;
    }
    if ((period.join_state & ~wanted_) != 0) {
      want(period.join_state, period.when.from, false, period.began_at, "the SA holds this membership");
    }
  }

  void lost(const MemberPeriod& period) {
    held_ = 0;
    joins_ = {};
    begin_outage(period.end == End::group_deleted ? kGroupDeleted : kMembershipLost, period.join_state,
                 period.when.to + 1,
                 {{period.began_at, "a member"}, {period.ended_at, std::string(loss_text(period.end))}},
                 period.end);
  }

  void join(const Transaction& transaction, TransactionId id) {
    const Join& join = transaction.join;
    const uint8_t state = transaction.request.join_state;
    const FrameRef at = transaction.first_frame();
    want(state, join.time, true, at, "asks the SA to join");
    if (transaction.accepted()) {
      // A port that never heard the answer asks again for the same user.
      if (join.result == Join::Result::unanswered || transaction.reply_lost()) return;
      for (size_t bit = 0; bit < joins_.size(); ++bit) {
        if ((state >> bit & 1) == 0) continue;
        joins_[bit].at[std::min(joins_[bit].count, 1U)] = at;
        ++joins_[bit].count;
      }
    } else if ((state & ~held_) != 0) {
      const auto refusal = fabric_.refusals.find(id);
      if (refusal != fabric_.refusals.end()) {
        begin_outage(refusal->second.code, state, join.time, {{at, "the join is refused"}});
      } else if (join.result == Join::Result::unanswered) {
        begin_outage(code_of_silence(fabric_, transaction), state, join.time,
                     {{at, "the join gets no answer"}});
      }
    }
  }

  void leave(const Transaction& transaction) {
    const Join& join = transaction.join;
    uint8_t given_up = transaction.request.join_state != 0 ? transaction.request.join_state : wanted_;
    if (transaction.accepted()) held_ &= static_cast<uint8_t>(~given_up);
    for (size_t bit = 0; bit < joins_.size(); ++bit) {
      Joins& joins = joins_[bit];
      const auto state = static_cast<uint8_t>(1 << bit);
      if ((given_up & state) == 0 || joins.count == 0 || --joins.count == 0) continue;
      given_up &= static_cast<uint8_t>(~state);
      if (!transaction.accepted()) continue;
      begin_outage(kSharedJoinLeft, state, join.time,
                   {{joins.at[0], "the first join"},
                    {joins.at[1], "another join, in the same state"},
                    {transaction.first_frame(), "one leave ends both"}});
    }
    const bool received = (wanted_ & join_state::kReceives) != 0;
    wanted_ &= static_cast<uint8_t>(~given_up);
    if (with_wants_ && received && (wanted_ & join_state::kReceives) == 0) {
      history_.wanted.back().when.to = join.time;
      history_.wanted.back().left = true;
    }
    if (Outage* open = open_outage(); open != nullptr && (open->join_state & wanted_) == 0) {
      open->when.to = std::max(open->when.from, join.time);
      if (join.result == Join::Result::rejected)
        open->evidence.push_back({join.reply, "its own leave is refused"});
    }
  }

  // Accepted joins in one state that no leave has matched yet.
  struct Joins {
    uint32_t count = 0;
    std::array<FrameRef, 2> at;
  };

  const SubnetState& fabric_;
  GroupId group_;
  bool with_wants_;
  MemberHistory history_;
  uint8_t wanted_ = 0;
  uint8_t held_ = 0;
  std::array<Joins, 4> joins_;
};

}  // namespace

std::vector<MemberHistory> member_histories(const SubnetState& fabric, GroupId id, Histories which) {
  const FabricGroup& group = fabric.groups[id];
  std::vector<MemberEvent> events;
  events.reserve(fabric.transactions_of[id].size() + group.periods.size());
  for (const TransactionId index : fabric.transactions_of[id]) {
    const Transaction& transaction = fabric.transactions[index];
    const Time time =
        transaction.join.leave && transaction.sm_status ? transaction.answered : transaction.join.time;
    events.push_back({transaction.join.gid.guid(), time, MemberEvent::Kind::transaction, index});
  }
  for (uint32_t index = 0; index < group.periods.size(); ++index) {
    const MemberPeriod& period = group.periods[index];
    if (period.when.from <= period.when.to)
      events.push_back({period.gid.guid(), period.when.from, MemberEvent::Kind::held, index});
    if (period.lost())
      events.push_back({period.gid.guid(), period.when.to + 1, MemberEvent::Kind::lost, index});
  }
  std::ranges::sort(events);

  std::vector<MemberHistory> histories;
  for (auto event = events.begin(); event != events.end();) {
    HistoryBuilder builder(fabric, id, which == Histories::all);
    for (const uint64_t guid = event->guid; event != events.end() && event->guid == guid; ++event)
      builder.take(*event);
    MemberHistory history = builder.finish();
    if (which == Histories::all || !history.outages.empty()) histories.push_back(std::move(history));
  }
  return histories;
}

}  // namespace mcscope::analyzer
