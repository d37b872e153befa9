// Tells the ledger what the hosts' QPs and kernels wanted.
#include <fmt/core.h>

#include "analyzer/domains/host/causes.hpp"
#include "analyzer/domains/host/domain.hpp"
#include "analyzer/domains/host/findings/diagnoses.hpp"
#include "analyzer/domains/host/kinds.hpp"
#include "analyzer/domains/host/state/obstacles.hpp"
#include "base/system_names.hpp"

namespace mcscope::analyzer {
namespace {

// The kernel's list does not say which sources such a group was joined for.
bool is_source_specific(const Gid& group) {
  return group.is_ipv4() ? group.bytes[12] == 232 : group.bytes[1] >> 4 == 3;
}

// Leaves out the moments in which the program was making the QP ready, or taking it down.
Interval in_service(const QpState& qp, Interval when) {
  if (!qp.tapped) return when;
  bool ready = false;
  for (const auto& change : qp.phase.changes) {
    const bool was_ready = std::exchange(ready, host::can_receive(change.value));
    if (ready == was_ready || !when.contains(change.time)) continue;
    if (ready && change.time - when.from < host::kSettingUp) when.from = change.time;
    if (!ready && qp.failures.empty() && when.to - change.time < host::kSettingUp) when.to = change.time;
  }
  return when;
}

class HostDomain final : public Domain {
 public:
  explicit HostDomain(const Analysis& analysis) : analysis_(analysis), records_(analysis, state_) {}

  void observe(const Observation& seen) override { records_.observe(seen); }

  std::vector<AddressClaim> identify() const override { return records_.claims(); }

  DomainFacts settle(Memberships& members) override {
    const host::KernelFacts facts = records_.finish();
    host::find_obstacles(analysis_, facts, state_);
    for (const host::ListedGroup& listed : facts.groups)
      if (!is_source_specific(listed.group))
        members.add(listed.point, listed.group, listed.membership, false);
    for (const ProcessJoin& join : state_.joins) add_join(members, join);
    for (QpState& qp : state_.qps) add_attachments(members, qp);
    for (const Obstacle& obstacle : state_.obstacles) add_intent(members, obstacle);
    name_places(members);
    return {.state = &std::as_const(state_),
            .timeline = analysis_.options.timeline ? timeline() : std::vector<TimelineEvent>{}};
  }

  void prepare_causes() override { causes_.emplace(analysis_, state_); }

  Code cause_of_missing(const Misdelivery& message) const override {
    return causes_ ? causes_->of_missing(message) : Code{};
  }

  Code cause_of_duplicate(const Misdelivery& message) const override {
    return causes_ ? causes_->of_duplicate(message) : Code{};
  }

  Conclusions diagnose() const override { return host::diagnose(analysis_, state_); }

 private:
  // The QP's place, or its port's where its completions were not recorded.
  static PlaceId place_of(Memberships& members, QpState& qp) {
    if (!qp.tapped) return qp.point;
    if (!qp.place) qp.place = members.qp_place(qp.recording, qp.pid, qp.qpn);
    return *qp.place;
  }

  static void add_join(Memberships& members, const ProcessJoin& join) {
    if (!join.confirmed || join.record.send_only || join.record.by_socket) return;
    members.add(join.point, join.group(),
                {.when = join.when,
                 .joined = true,
                 .left = join.left,
                 .evidence = {join.at, fmt::format("{} (pid {}) joins", join.process, join.pid)}},
                false);
  }

  void add_attachments(Memberships& members, QpState& qp) const {
    for (const Attachment& attachment : qp.attachments) {
      // Other QPs may keep a port in the group.
      members.add(place_of(members, qp), attachment.mgid,
                  {.when = in_service(qp, attachment.when),
                   .joined = qp.tapped,
                   .left = qp.tapped && attachment.ended,
                   .evidence = {attachment.at, qp_text(analysis_, qp) +
                                                   (attachment.rule ? " has a flow rule" : " is attached")}});
    }
  }

  // A QP that should have been attached wanted the group all the same.
  void add_intent(Memberships& members, const Obstacle& obstacle) {
    QpState& qp = state_.qps[obstacle.qp];
    if (!qp.tapped || (obstacle.code != kQpNotAttached && obstacle.code != kAttachFailed)) return;
    const Evidence evidence =
        obstacle.evidence.empty() ? Evidence{qp.at, "the QP is made"} : obstacle.evidence[0];
    members.add(place_of(members, qp), obstacle.group,
                {.when = obstacle.when, .joined = true, .left = qp.destroyed, .evidence = evidence}, false);
  }

  void name_places(Memberships& members) {
    for (PlaceId id = 0; id < analysis_.places.size(); ++id) {
      const Place& place = analysis_.places[id];
      if (!place.qpn) continue;
      for (auto [entry, end] = state_.qps_by_number.equal_range({place.point, *place.qpn}); entry != end;
           ++entry) {
        QpState& qp = state_.qps[entry->second];
        if (qp.pid != place.pid) continue;
        members.describe(id, qp.process);
        if (place.kind != PlaceKind::qp) continue;
        qp.place = id;
        state_.qps_by_place.emplace(id, entry->second);
        // A place that was never watched would get no row, and its deliveries are to show as unknown.
        if (qp.hidden) members.describe(id, qp.process, Interval{qp.life.from, qp.life.from});
      }
    }
  }

  std::vector<TimelineEvent> timeline() const {
    using Effect = TimelineEvent::Effect;
    std::vector<TimelineEvent> events;
    for (const QpState& qp : state_.qps) {
      const std::string name = qp_text(analysis_, qp);
      const auto add = [&](Time time, std::string_view kind, Effect effect, const std::string& what,
                           const Gid& mgid, FrameRef at) {
        events.push_back({time, kind, fmt::format("{} {}", name, what), mgid, qp.point, at, effect});
      };
      for (const Attachment& attachment : qp.attachments) {
        const std::string group = group_text(attachment.mgid);
        if (!attachment.older)
          add(attachment.when.from, "attach", Effect::joined,
              (attachment.rule ? "adds a flow rule for " : "attaches to ") + group, attachment.mgid,
              attachment.at);
        if (attachment.ended)
          add(attachment.when.to, "detach", Effect::left, "detaches from " + group, attachment.mgid,
              attachment.ended_at);
      }
      for (const RefusedAttach& refusal : qp.refusals) {
        add(refusal.time, "attach-failed", Effect::refused,
            fmt::format("cannot attach to {}: {}", group_text(refusal.mgid), errno_name(refusal.error)),
            refusal.mgid, refusal.at);
      }
    }
    return events;
  }

  const Analysis& analysis_;
  HostState state_;
  host::Records records_;
  std::optional<host::Causes> causes_;
};

}  // namespace

const DomainType kHostDomain{make_domain<HostDomain>, kHostKinds};

}  // namespace mcscope::analyzer
