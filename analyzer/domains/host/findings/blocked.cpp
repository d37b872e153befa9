// A group that could not get to a QP: one finding for each cause, QP and group, whether the ledger counted
// its messages or only the host's state shows it.
#include <fmt/core.h>

#include <set>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/host/findings/diagnoses.hpp"
#include "analyzer/domains/host/kinds.hpp"
#include "base/system_names.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::host {
namespace {

constexpr size_t kMostEvidence = 4;

std::string fix_for(Code code) {
  if (code == kQpNotAttached)
    return "call ibv_attach_mcast for each QP that should receive, or create the QP with rdma_create_qp on "
           "the joining ID and fetch the join's event. A port gets one copy however often it joins, and the "
           "adapter replicates it only to attached QPs";
  if (code == kQpNotReady)
    return "move the QP through INIT to RTR with ibv_modify_qp before it attaches; after an error, reset it "
           "and post its buffers again";
  if (code == kNoIpMembership)
    return "join with rdma_join_multicast, or hold a UDP socket with IP_ADD_MEMBERSHIP (IPV6_JOIN_GROUP) on "
           "the RoCE netdev for as long as the QP is attached";
  if (code == kQkeyMismatch)
    return "give the QP and the senders' work requests the same Q_Key: the one in the join's answer "
           "(0x01234567 under RDMA_PS_UDP)";
  return "set the QP's pkey_index to the entry that holds the group's partition; one of the two ends must be "
         "a full member";
}

// What the port's own capture got of the group while the obstacle lasted; 0 if that cannot be told.
uint64_t arrived_during(const Analysis& analysis, PointId point, const Obstacle& obstacle) {
  uint64_t packets = 0;
  for (const Stream& stream : analysis.streams) {
    if (!stream.qpn || !stands_for(stream.mgid, obstacle.group)) continue;
    for (const Stream::Sighting& sighting : stream.sightings) {
      if (sighting.place == point && obstacle.when.contains(sighting.when.from) &&
          obstacle.when.contains(sighting.when.to))
        packets += sighting.packets;
    }
  }
  return packets;
}

bool concerns(const Tally& tally, const QpState& qp, const Obstacle& obstacle) {
  return tally.place == qp.place.value_or(qp.point) && stands_for(tally.mgid, obstacle.group);
}

void report_obstacle(const Analysis& analysis, const HostState& state, const QpState& qp,
                     const Obstacle& obstacle, const Tally* lost, Conclusions& out) {
  Finding finding = lost != nullptr ? finding_about(analysis, *lost, obstacle.code, obstacle.confidence)
                                    : finding_about(qp, obstacle.code);
  finding.qpn = qp.qpn;
  finding.fault = qp.process;
  finding.confidence = obstacle.confidence;
  if (lost == nullptr) {
    finding.mgid = obstacle.group;
    finding.when = obstacle.when;
    if (!qp.tapped && obstacle.code != kNoIpMembership)
      finding.count = arrived_during(analysis, qp.point, obstacle);
    if (finding.count == 0 && (obstacle.confidence != Confidence::proven || qp.hidden))
      finding.severity = Severity::warning;
  }
  const std::string group = group_text(finding.mgid.value_or(obstacle.group));
  const QueueState* queue = state.queue_of(qp);
  const bool at_risk = finding.count == 0 && obstacle.code == kNoIpMembership &&
                       (queue == nullptr || queue->polled != kAlways);
  finding.summary =
      fmt::format("{} {} {}: {}", qp_text(analysis, qp),
                  finding.count != 0 ? fmt::format("missed {} of", counted(finding.count, "message"))
                  : at_risk          ? "depends on flooding for"
                  : obstacle.confidence == Confidence::proven ? "cannot receive"
                                                              : "is unlikely to receive",
                  group, obstacle.reason);
  finding.fix = fix_for(obstacle.code);
  finding.evidence.insert(finding.evidence.begin(), obstacle.evidence.begin(), obstacle.evidence.end());
  if (obstacle.code == kQpNotAttached && !qp.tapped)
    finding.details.emplace_back(
        "the kernel's probes do not show whether the process meant to receive; `mcscope run` does");
  out.findings.push_back(std::move(finding));
}

// A missing IP join is the host's, however many QPs are attached: the first finding from `first` on stands
// for all.
void merge_by_host(std::vector<Finding>& findings, size_t first) {
  std::map<std::pair<std::optional<PointId>, std::optional<Gid>>, std::pair<size_t, uint64_t>> kept;
  size_t end = first;
  for (size_t index = first; index < findings.size(); ++index) {
    const auto [entry, is_new] = kept.try_emplace({findings[index].point, findings[index].mgid}, end, 0);
    if (is_new) {
      std::swap(findings[end++], findings[index]);
      continue;
    }
    Finding& one = findings[entry->second.first];
    one.severity = std::max(one.severity, findings[index].severity);
    ++entry->second.second;
  }
  findings.resize(end);
  for (const auto& [key, entry] : kept) {
    if (entry.second != 0)
      findings[entry.first].details.push_back(
          fmt::format("the same holds for {} of the host", counted(entry.second, "more QP")));
  }
}

// What the ledger alone found: the packets' keys against the QP's.
void report_keys(const Analysis& analysis, const HostState& state, const Tally& lost, Code code,
                 Conclusions& out) {
  const QpState* qp = state.qp_at(lost.place, lost.when.from);
  if (qp == nullptr) return;
  Finding finding = finding_about(analysis, lost, code, Confidence::proven);
  const bool is_qkey = code == kQkeyMismatch;
  const auto key_text = [&](uint32_t key) { return fmt::format("{:#0{}x}", key, is_qkey ? 10 : 6); };
  uint32_t own = 0;
  const auto note = [&](const auto* set) {
    if (set != nullptr)
      finding.evidence.push_back({set->at, "the QP is given " + key_text(own = set->value)});
  };
  is_qkey ? note(qp->qkey.near(lost.when.from)) : note(qp->pkey.near(lost.when.from));
  std::set<std::string> carried;
  const auto carry = [&](uint32_t key) {
    if (is_qkey ? key != own : !pkeys_match(static_cast<uint16_t>(key), static_cast<uint16_t>(own)))
      carried.insert(key_text(key));
  };
  for (const Row* row : lost.rows) {
    const Stream& stream = analysis.streams[row->stream];
    const QpState* sender = state.sender_of(stream, lost.when.from);
    if (const auto* set = sender != nullptr && !is_qkey ? sender->pkey.near(lost.when.from) : nullptr)
      carry(set->value);
    for (const Stream::Sighting& sighting : stream.sightings) {
      for (const MarkingUse& use : sighting.markings) {
        if (is_qkey && use.marking.qkey) carry(*use.marking.qkey);
        if (!is_qkey && use.marking.pkey) carry(*use.marking.pkey);
      }
    }
  }
  finding.summary =
      fmt::format("{} refused {} of {}: they carry {} {}, and the QP has {}", qp_text(analysis, *qp),
                  counted(lost.count, "message"), group_text(lost.mgid), is_qkey ? "Q_Key" : "P_Key",
                  listed({carried.begin(), carried.end()}), key_text(own));
  finding.fix = fix_for(code);
  out.findings.push_back(std::move(finding));
}

void report_stopped(const Analysis& analysis, const HostState& state, const Tally& lost, Conclusions& out) {
  const QpState* qp = state.qp_at(lost.place, lost.when.from);
  if (qp == nullptr || qp->failures.empty()) return;
  const auto& failure = qp->failures.front();
  Finding finding = finding_about(analysis, lost, kQpNotReady, Confidence::likely);
  finding.summary =
      fmt::format("{} missed {} of {} after a completion with status {} stopped it", qp_text(analysis, *qp),
                  counted(lost.count, "message"), group_text(lost.mgid), failure.record.status);
  finding.fix = fix_for(kQpNotReady);
  finding.evidence.push_back({failure.at, "the failed completion"});
  out.findings.push_back(std::move(finding));
}

// Names the limit that the recorded attachments reach.
std::string limit_text(const RefusedAttach& refusal, const MulticastLimits& limits) {
  const auto reaches = [](uint32_t used, const std::optional<uint32_t>& limit) {
    return limit.value_or(0) != 0 && used >= *limit;
  };
  if (reaches(refusal.qps_in_group, limits.qps_in_group))
    return fmt::format("the group has {}, the device's max_mcast_qp_attach",
                       counted(refusal.qps_in_group, "QP"));
  if (refusal.qps_in_group == 0 && reaches(refusal.groups, limits.groups))
    return fmt::format("the device has {}, its max_mcast_grp", counted(refusal.groups, "group"));
  if (reaches(refusal.attachments, limits.attachments))
    return fmt::format("the device has {}, its max_total_mcast_qp_attach",
                       counted(refusal.attachments, "attachment"));
  return {};
}

std::string refusal_fix(const RefusedAttach& refusal) {
  if (refusal.is_rule)
    return "flow rules need CAP_NET_RAW and an adapter that offers them; on mlx4, set "
           "log_num_mgm_entry_size=-1";
  if (refusal.error == EINVAL)
    return "attach a UD QP to a multicast GID; on InfiniBand give the MLID of the join's answer (0xc000 or "
           "above)";
  return "attach fewer QPs or groups on this device, or raise its limits (`ibv_devinfo -v` shows them; on "
         "mlx4, log_num_mgm_entry_size and log_num_mcg set them). The subnet's MLID pool is not what refused";
}

}  // namespace

void diagnose_blocked(const Analysis& analysis, const HostState& state, Conclusions& out) {
  if (state.qps.empty()) return;
  for (const Code code : std::initializer_list<Code>{kQpNotAttached, kQpNotReady, kNoIpMembership,
                                                     kQkeyMismatch, kPkeyMismatch}) {
    const std::vector<Tally> tallies = tally(analysis, Outcome::missing, code);
    const size_t first = out.findings.size();
    std::set<const Tally*> reported;
    std::set<std::pair<size_t, Gid>> seen;
    for (const Obstacle& obstacle : state.obstacles) {
      if (obstacle.code != code || !analysis.options.groups.admits(obstacle.group) ||
          !seen.emplace(obstacle.qp, obstacle.group).second)
        continue;
      const QpState& qp = state.qps[obstacle.qp];
      const auto lost =
          std::ranges::find_if(tallies, [&](const Tally& one) { return concerns(one, qp, obstacle); });
      // A failed receive says more than the state that it leaves.
      const bool too_small = code == kQpNotReady && qp.failed_receive() != nullptr;
      if (lost != tallies.end()) reported.insert(&*lost);
      if (lost != tallies.end() || !too_small)
        report_obstacle(analysis, state, qp, obstacle, lost != tallies.end() ? &*lost : nullptr, out);
    }
    if (code == kNoIpMembership) merge_by_host(out.findings, first);
    for (const Tally& lost : tallies) {
      if (reported.contains(&lost)) continue;
      if (code == kQkeyMismatch || code == kPkeyMismatch) report_keys(analysis, state, lost, code, out);
      if (code == kQpNotReady) report_stopped(analysis, state, lost, out);
    }
  }
}

// One finding for each process and error: a program at a limit is refused again and again.
void diagnose_refused_attaches(const Analysis& analysis, const HostState& state, Conclusions& out) {
  std::map<std::tuple<PointId, uint32_t, int>, std::vector<std::pair<const QpState*, const RefusedAttach*>>>
      by_process;
  for (const QpState& qp : state.qps) {
    for (const RefusedAttach& refusal : qp.refusals)
      if (analysis.options.groups.admits(refusal.mgid))
        by_process[{qp.point, qp.pid, refusal.error}].emplace_back(&qp, &refusal);
  }
  if (by_process.empty()) return;
  const std::vector<Tally> tallies = tally(analysis, Outcome::missing, kAttachFailed);
  for (const auto& [key, refusals] : by_process) {
    const auto [qp, first] = refusals.front();
    Finding finding = finding_about(*qp, kAttachFailed);
    finding.count = refusals.size();
    finding.mgid = first->mgid;
    finding.when = {first->time, first->time};
    std::set<Gid> groups;
    std::set<std::optional<PlaceId>> places;
    for (const auto& [refused, refusal] : refusals) {
      groups.insert(refusal->mgid);
      places.insert(refused->place);
      finding.when = finding.when->with({refusal->time, refusal->time});
      finding.frames.push_back(refusal->at);
      if (finding.evidence.size() < kMostEvidence)
        finding.evidence.push_back(
            {refusal->at, fmt::format("QP {} to {}: {}", refused->qpn, group_text(refusal->mgid),
                                      errno_name(refusal->error))});
    }
    const std::string limit = first->is_rule ? "" : limit_text(*first, qp->limits);
    finding.summary = fmt::format(
        "{} could not {} {}: {}{}{}", qp_text(analysis, *qp),
        first->is_rule ? "add a flow rule for" : "attach to", group_text(first->mgid),
        errno_name(first->error), limit.empty() ? "" : "; " + limit,
        refusals.size() > 1
            ? fmt::format(" ({} refusals in {})", grouped(refusals.size()), counted(groups.size(), "group"))
            : "");
    finding.fix = refusal_fix(*first);
    if (!first->is_rule && limit.empty()) {
      const auto text = [](const std::optional<uint32_t>& value) {
        return value ? grouped(*value) : "unknown";
      };
      finding.details.push_back(
          fmt::format("the recording shows {} (max_mcast_grp is {}) and {} in this one (max_mcast_qp_attach "
                      "is {}); older attachments, such as IPoIB's, count too",
                      counted(first->groups, "group"), text(qp->limits.groups),
                      counted(first->qps_in_group, "QP"), text(qp->limits.qps_in_group)));
    }
    uint64_t missed = 0;
    for (const Tally& lost : tallies) missed += places.contains(lost.place) ? lost.count : 0;
    if (missed != 0)
      finding.details.push_back(fmt::format("the refused QPs missed {}", counted(missed, "message")));
    out.findings.push_back(std::move(finding));
  }
}

// The MADs say more where they were recorded.
void diagnose_failed_joins(const Analysis& analysis, const HostState& state, Conclusions& out) {
  std::map<std::tuple<PointId, uint32_t, int>, size_t> reported;
  for (const ProcessJoin& join : state.joins) {
    if (!join.failure || !analysis.options.groups.admits(join.group())) continue;
    const int error = join.failure->record;
    const auto explains = [&](const Finding& other) {
      return other.code == kMlidExhausted ||
             (other.code == kPortGroupLimit && (!other.point || other.point == join.point)) ||
             (other.code == kAttachFailed && other.point == join.point) ||
             (other.code->stage == Stage::join && other.severity == Severity::error && other.gid &&
              other.point == join.point && (!other.mgid || stands_for(*other.mgid, join.group()))) ||
             (other.gid && other.mgid && stands_for(*other.mgid, join.group()) &&
              other.severity == Severity::error &&
              (other.code == kJoinRejected || other.code == kJoinUnanswered ||
               other.code == kMembershipLost));
    };
    if (const auto known = reported.find({join.point, join.pid, error}); known != reported.end()) {
      ++out.findings[known->second].count;
      continue;
    }
    if (std::ranges::any_of(analysis.findings, explains) || std::ranges::any_of(out.findings, explains))
      continue;
    reported[{join.point, join.pid, error}] = out.findings.size();
    const Code code = join.confirmed ? kMembershipLost : error == ETIMEDOUT ? kJoinUnanswered : kJoinRejected;
    out.findings.push_back(
        {.code = code,
         .confidence = Confidence::proven,
         .summary = fmt::format("rdma_cm told {} (pid {}) on {} that its {} {}: {}", join.process, join.pid,
                                analysis.points[join.point].name,
                                join.confirmed ? "membership ended in" : "join failed for",
                                group_text(join.group()), errno_name(error)),
         .fix = join.confirmed     ? "join again on RDMA_CM_EVENT_MULTICAST_ERROR"
                : error == ENOBUFS ? "raise net.ipv4.igmp_max_memberships, which limits one socket's groups"
                                   : "on InfiniBand, record the SA's answer with `mcscope capture` on this "
                                     "host: it names the field or limit",
         .mgid = join.group(),
         .point = join.point,
         .count = 1,
         .evidence = {{join.at, "the join is asked for"},
                      {join.failure->at, "it fails with " + errno_name(error)}},
         .when = Interval{join.when.from, join.failure->time}});
  }
}

}  // namespace mcscope::analyzer::host
