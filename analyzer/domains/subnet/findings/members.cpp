// Ports that are not the members that they believe themselves to be.
#include <fmt/core.h>

#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace mad = wire::mad;
using End = MemberPeriod::End;

// What a port needs to notice a change and act on it.
constexpr Duration kReactionTime = kSecond / 2;

bool is_cost_of(const FabricCase& of, const std::vector<const Outage*>& outages, const Cost& cost) {
  return std::ranges::any_of(outages, [&](const Outage* outage) {
    return cost.is_of(outage->gid, of.fabric.groups[outage->group].mgid);
  });
}

// IPoIB joins to send only when it has a datagram, so until then it has no reason to join again.
bool is_idle_sender(const FabricCase& of, const Outage& outage) {
  const FabricGroup& group = of.fabric.groups[outage.group];
  if (outage.receives() || !is_ipoib(group.mgid)) return false;
  return std::ranges::none_of(of.analysis.streams, [&](const Stream& stream) {
    return of.causes.group_sent_to(stream) == &group && stream.when.to >= outage.when.from + kReactionTime &&
           of.causes.sending_port(stream).value_or(Gid{}).guid() == outage.gid.guid();
  });
}

Finding lost_memberships(const FabricCase& of, const std::vector<const Outage*>& outages) {
  const Outage& first = *outages.front();
  const bool watched_on = of.fabric.when.to - first.when.from >= kReactionTime;
  const bool inferred = first.why == End::forgotten || first.why == End::reregister;
  Finding finding = of.about(kMembershipLost, watched_on ? Severity::error : Severity::warning,
                             !watched_on ? Confidence::possible
                             : inferred  ? Confidence::likely
                                         : Confidence::proven,
                             first.gid);
  std::vector<Gid> groups;
  groups.reserve(outages.size());
  for (const Outage* outage : outages) groups.push_back(of.fabric.groups[outage->group].mgid);
  const std::string_view why = first.why == End::sm_restarted   ? "the SM restarted"
                               : first.why == End::port_bounced ? "its link went down"
                               : first.why == End::reregister   ? "the SM asked it to register again"
                                                                : "the SM forgot it";
  const bool rejoined = std::ranges::all_of(outages, &Outage::rejoined);
  Duration longest = 0;
  Interval when = first.when;
  for (const Outage* outage : outages) {
    when = when.with(outage->when);
    if (rejoined) longest = std::max(longest, outage->when.to - outage->when.from);
  }
  const std::string then = rejoined     ? "joined again " + duration_text(longest) + " later"
                           : watched_on ? "did not join again"
                                        : "had not joined again when the recording ended, just after";
  finding.summary = fmt::format("{} lost {} when {}, and {}", of.fabric.name_of(first.gid),
                                name_groups(std::move(groups), finding), why, then);
  finding.fix =
      !rejoined ? "join again on IBV_EVENT_CLIENT_REREGISTER, IBV_EVENT_PORT_ACTIVE or "
                  "RDMA_CM_EVENT_MULTICAST_ERROR"
      : first.why == End::port_bounced
          ? "check the port's cable, and LinkDownedCounter at both of its ends"
          : "read in the SM's log why it restarted or dropped the port; every restart interrupts multicast";
  if (rejoined) finding.severity = Severity::error;
  finding.count = outages.size();
  finding.evidence = first.evidence;
  finding.when = when;
  // One SM's restart is one fault, and so is one link that took several ports with it.
  const FrameRef ended = first.evidence.at(1).at;
  if (first.why == End::port_bounced) finding.fault = fmt::format("{}:{}", ended.input, ended.frame);
  of.costs.charge(finding, [&](const Cost& cost) { return is_cost_of(of, outages, cost); });
  return finding;
}

Finding deleted_group(const FabricCase& of, const FabricGroup& group,
                      const std::vector<const Outage*>& outages) {
  const Outage& first = *outages.front();
  const GroupLife* life = group.life_at(first.when.from - 1);
  const bool certain = life != nullptr && life->all_members_known;
  Finding finding = of.about(kGroupDeleted, Severity::warning,
                             certain ? Confidence::proven : Confidence::likely, first.gid);
  std::vector<std::string> dropped;
  absl::flat_hash_set<Gid> named;
  for (const Outage* outage : outages) {
    if (named.insert(outage->gid).second)
      dropped.push_back(
          fmt::format("{} ({})", of.fabric.name_of(outage->gid), mad::join_state_text(outage->join_state)));
  }
  const auto last = std::ranges::find_if(group.periods, [&](const MemberPeriod& period) {
    return period.when.to + 1 == first.when.from && (period.join_state & mad::join_state::kHoldsGroup) != 0;
  });
  finding.summary =
      fmt::format("{} went with its last full member{}, which dropped {}", group_text(group.mgid),
                  last == group.periods.end() ? "" : ", " + of.fabric.name_of(last->gid), listed(dropped));
  finding.fix =
      "join as a full or send-only full member, which keeps the group; or define it in partitions.conf";
  finding.mgid = group.mgid;
  finding.count = dropped.size();
  finding.evidence = first.evidence;
  finding.when = first.when;
  if (life != nullptr && life != &group.lives.back() && (life + 1)->record.mlid != life->record.mlid) {
    finding.details.push_back(fmt::format("it came back with MLID {:#06x} in place of {:#06x}",
                                          (life + 1)->record.mlid, life->record.mlid));
  }
  finding.fault = group.mgid.text();
  of.costs.charge(finding, [&](const Cost& cost) { return cost.group == &group; });
  return finding;
}

Finding shared_join(const FabricCase& of, const FabricGroup& group,
                    const std::vector<const Outage*>& outages) {
  const Outage& first = *outages.front();
  Finding finding = of.about(kSharedJoinLeft, Severity::warning, Confidence::proven, first.gid);
  finding.summary = fmt::format("{} joined {} more than once, and one leave ended all those joins",
                                of.fabric.name_of(first.gid), group_text(group.mgid));
  finding.fix = "join through rdma_cm, which counts a port's joins; the SA does not";
  finding.mgid = group.mgid;
  finding.count = outages.size();
  finding.evidence = first.evidence;
  finding.when = first.when;
  finding.fault = group.mgid.text();
  of.costs.charge(finding, [&](const Cost& cost) { return cost.is_of(first.gid, group.mgid); });
  return finding;
}

// What shows that a point listens to a group during a period.
std::optional<Evidence> listening(const FabricCase& of, PointId point, const FabricGroup& group,
                                  const MemberPeriod& period) {
  const auto during = [&](const Interval& when) {
    return std::min(when.to, period.when.to) - std::max(when.from, period.when.from) >= kReactionTime;
  };
  for (const GroupAttachment& attachment : of.fabric.attachments) {
    if (attachment.point == point && attachment.mgid == group.mgid && during(attachment.when)) {
      return Evidence{attachment.at, fmt::format("QP {} attaches to the group", attachment.qpn)};
    }
  }
  for (const Row& row : of.analysis.rows) {
    if (of.analysis.places[row.place].point != point ||
        !stands_for(group.mgid, of.analysis.streams[row.stream].mgid))
      continue;
    for (const Membership& membership : row.memberships) {
      if (during(membership.when)) return membership.evidence;
    }
  }
  for (const auto& expectation : of.analysis.options.expectations) {
    const bool names_point = std::ranges::count(expectation.points, of.analysis.points[point].name) > 0;
    if (names_point && is_chosen(group, expectation.group) && period.end == End::none) return Evidence{};
  }
  return std::nullopt;
}

}  // namespace

void diagnose_outages(const FabricCase& of) {
  std::map<std::pair<Gid, End>, std::vector<const Outage*>> lost;
  std::map<GroupId, std::vector<const Outage*>> deleted;
  std::map<std::pair<GroupId, Gid>, std::vector<const Outage*>> shared;
  for (const Outage& outage : of.fabric.outages) {
    const FabricGroup& group = of.fabric.groups[outage.group];
    if (!of.chosen(group)) continue;
    if (outage.code == kGroupDeleted) deleted[outage.group].push_back(&outage);
    if (outage.code == kSharedJoinLeft) shared[{outage.group, outage.gid}].push_back(&outage);
    if (outage.code != kMembershipLost) continue;
    // A port that joined again is reported only if packets were missed in between.
    const auto its_own = [&](const Cost& cost) { return cost.is_of(outage.gid, group.mgid); };
    if ((!outage.rejoined && !is_idle_sender(of, outage)) || of.costs.any(kMembershipLost, its_own))
      lost[{outage.gid, outage.why}].push_back(&outage);
  }
  for (const auto& [key, outages] : lost) of.report(lost_memberships(of, outages));
  for (const auto& [group, outages] : deleted) of.report(deleted_group(of, of.fabric.groups[group], outages));
  for (const auto& [key, outages] : shared) of.report(shared_join(of, of.fabric.groups[key.first], outages));
}

void diagnose_send_only(const FabricCase& of) {
  for (const FabricGroup& group : of.fabric.groups) {
    absl::flat_hash_set<Gid> reported;
    for (const MemberPeriod& period : group.periods) {
      if (period.receives() || !of.chosen(group) || reported.contains(period.gid)) continue;
      const auto point = of.analysis.owner_of(period.gid);
      const auto evidence = point ? listening(of, *point, group, period) : std::nullopt;
      if (!evidence) continue;
      reported.insert(period.gid);
      Finding finding = of.about(kSendOnlyMember, Severity::warning, Confidence::proven, period.gid);
      finding.summary = fmt::format(
          "{} listens to {}, but joined it as a {}, to which the fabric owes no packets",
          of.fabric.name_of(period.gid), group_text(group.mgid), mad::join_state_text(period.join_state));
      finding.fix = "join as a full member";
      finding.mgid = group.mgid;
      finding.count = 1;
      finding.evidence.push_back({period.began_at, fmt::format("JoinState {}", period.join_state)});
      if (!evidence->note.empty()) finding.evidence.push_back(*evidence);
      finding.when = period.when;
      finding.fault = group.mgid.text();
      of.costs.charge(finding, [&](const Cost& cost) { return cost.is_of(period.gid, group.mgid); });
      of.report(std::move(finding));
    }
  }
}

}  // namespace mcscope::analyzer
