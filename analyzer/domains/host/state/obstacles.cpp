// What keeps a QP from a group, by the host's evidence alone: these need no packet, so they work where the
// wire cannot be captured.
#include "analyzer/domains/host/state/obstacles.hpp"

#include <fmt/core.h>

#include "analyzer/domains/host/kinds.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer::host {
namespace {

// Tables are polled, so a shorter disagreement with them means nothing.
constexpr Duration kTableLag = kSecond;

Interval common(const Interval& one, const Interval& other) {
  return {std::max(one.from, other.from), std::min(one.to, other.to)};
}

Duration length_of(const Interval& when) { return when.to - when.from; }

std::vector<Interval> without(Interval whole, const IntervalSet& holes) {
  std::vector<Interval> rest;
  for (const Interval& hole : holes) {
    if (!hole.overlaps(whole)) continue;
    if (hole.from > whole.from) rest.push_back({whole.from, hole.from});
    whole.from = hole.to;
  }
  if (whole.from < whole.to) rest.push_back(whole);
  return rest;
}

class Finder {
 public:
  Finder(const Analysis& analysis, const KernelFacts& facts, HostState& state)
      : analysis_(analysis), facts_(facts), state_(state) {
    for (size_t qp = 0; qp < state.qps.size(); ++qp)
      qps_of_[{state.qps[qp].point, state.qps[qp].pid}].push_back(qp);
    for (const Stream& stream : analysis.streams) {
      streams_[stream.mgid].push_back(&stream);
      const auto ip = ip_group_of(stream.mgid);
      if (ip && *ip != stream.mgid) streams_[*ip].push_back(&stream);
    }
    for (const ListedGroup& listed : facts.groups) {
      const Interval& when = listed.membership.when;
      ip_members_[{listed.point, listed.group}].add({when.from - kTableLag, when.to + kTableLag});
    }
    for (const ProcessJoin& join : state.joins) {
      // rdma_cm sends IGMP, but no MLD.
      if (!join.record.send_only && !join.failure && (join.record.by_socket || join.record.address.is_ipv4()))
        ip_members_[{join.point, join.record.address}].add(
            {join.when.from - kTableLag, join.when.to + kTableLag});
      if (join.record.qkey && join.record.mgid)
        group_qkeys_[*join.record.mgid] = {0, join.at, *join.record.qkey};
    }
  }

  void run() {
    for (const ProcessJoin& join : state_.joins) not_attached(join);
    for (const ProcessJoin& id : state_.resolved) never_ready(id);
    for (size_t qp = 0; qp < state_.qps.size(); ++qp) {
      if (state_.qps[qp].of_agent) continue;
      for (const RefusedAttach& refusal : state_.qps[qp].refusals) refused(qp, refusal);
      for (const Attachment& attachment : state_.qps[qp].attachments) {
        not_ready(qp, attachment);
        streams_.contains(attachment.mgid) ? unlike_senders(qp, attachment) : unlike_group(qp, attachment);
        no_ip_membership(qp, attachment);
      }
    }
  }

 private:
  template <class Test>
  bool any_stream(const Gid& group, const Test& test) const {
    const auto found = streams_.find(group);
    return found != streams_.end() &&
           std::ranges::any_of(found->second, [&](const Stream* one) { return test(*one); });
  }

  bool has_traffic(const Gid& group, const Interval& when) const {
    return any_stream(group, [&](const Stream& stream) { return stream.when.overlaps(when); });
  }

  const std::vector<size_t>& qps_of(const ProcessJoin& join) { return qps_of_[{join.point, join.pid}]; }

  bool sends(const ProcessJoin& join) {
    if (facts_.addressed.contains({join.point, join.pid, join.group()})) return true;
    return any_stream(join.group(), [&](const Stream& stream) {
      const Point& point = analysis_.points[join.point];
      const bool from_here = point.addresses.empty() || point.owns(stream.source);
      return from_here &&
             std::ranges::any_of(qps_of(join), [&](size_t qp) { return state_.qps[qp].qpn == stream.qpn; });
    });
  }

  static bool tried(const QpState& qp, const Gid& group) {
    const auto same = [&](const auto& attempt) { return stands_for(attempt.mgid, group); };
    return std::ranges::any_of(qp.attachments, same) || std::ranges::any_of(qp.refusals, same);
  }

  // The QP that the process most plainly meant to receive with.
  std::optional<size_t> listener_of(const ProcessJoin& join) {
    std::optional<size_t> best;
    for (const size_t index : qps_of(join)) {
      const QpState& qp = state_.qps[index];
      if (tried(qp, join.group()) || qp.hidden) return std::nullopt;
      const QueueState* queue = state_.queue_of(qp);
      if (qp.raw_packet || !qp.life.overlaps(join.when) || (queue != nullptr && queue->posted() == 0))
        continue;
      const bool less_used = !best || (qp.attachments.empty() && !state_.qps[*best].attachments.empty());
      if (join.record.qpn ? join.record.qpn == qp.qpn : less_used) best = index;
    }
    return best;
  }

  void not_attached(const ProcessJoin& join) {
    if (join.record.send_only || join.failure || join.of_agent || sends(join)) return;
    if (!join.tapped && !facts_.attaches_probed.contains(join.recording)) return;
    const auto index = listener_of(join);
    if (!index) return;
    const QpState& qp = state_.qps[*index];
    const Interval when = qp.tapped ? common(join.when, qp.life) : join.when;
    const bool traffic = any_stream(
        join.group(), [&](const Stream& stream) { return stream.qpn && stream.when.overlaps(when); });
    // A socket's join may be for the socket.
    if (length_of(when) < kSettingUp || (join.record.by_socket && !traffic)) return;
    Obstacle obstacle{kQpNotAttached, *index, join.group(), when};
    obstacle.evidence.push_back(
        {join.at, fmt::format("pid {} joins {}", join.pid, group_text(join.group()))});
    obstacle.evidence.push_back({qp.at, fmt::format("its QP {}, for which no attach follows", qp.qpn)});
    const auto other = std::ranges::find_if(state_.qps, [&](const QpState& one) {
      return one.point == qp.point && !one.of_agent &&
             std::ranges::any_of(one.attachments, [&](const Attachment& attachment) {
               return stands_for(attachment.mgid, join.group()) && attachment.when.overlaps(when);
             });
    });
    // Without the tap or the wire, a sender looks the same.
    if (!join.tapped && !traffic) {
      if (other != state_.qps.end()) state_.unattached.push_back(std::move(obstacle));
      return;
    }
    if (!join.tapped)
      obstacle.confidence = qp.life.from != kAlways ? Confidence::likely : Confidence::possible;
    if (join.record.by_socket) obstacle.confidence = Confidence::likely;
    obstacle.reason = "its process joined the group, but the QP is not attached to it";
    if (join.tapped && join.record.qpn && !join.confirmed)
      obstacle.reason += ", since the program never fetched the join's event, on which librdmacm attaches";
    if (other != state_.qps.end()) {
      const auto attachment = std::ranges::find_if(
          other->attachments, [&](const auto& one) { return stands_for(one.mgid, join.group()); });
      obstacle.evidence.push_back({attachment->at, qp_text(analysis_, *other) + " is attached"});
    }
    state_.obstacles.push_back(std::move(obstacle));
  }

  // Of a program that is older than the capture, only its rdma_cm ID tells the group.
  void never_ready(const ProcessJoin& id) {
    const auto broken = [&](size_t index) {
      const QpState& qp = state_.qps[index];
      return !qp.tapped && qp.attachments.empty() && qp.phase.changes.size() == 1 &&
             !can_receive(qp.phase.changes[0].value);
    };
    if (qps_of(id).empty() || !std::ranges::all_of(qps_of(id), broken) || length_of(id.when) < 2 * kTableLag)
      return;
    const size_t index = qps_of(id)[0];
    const auto& phase = state_.qps[index].phase.changes[0];
    state_.obstacles.push_back({kQpNotReady,
                                index,
                                id.group(),
                                id.when,
                                Confidence::likely,
                                fmt::format("it is in {}, not in RTR or RTS", name_of(phase.value)),
                                {{id.at, fmt::format("an rdma_cm ID of pid {} names the group", id.pid)},
                                 {phase.at, fmt::format("the QP is in {}", name_of(phase.value))}}});
  }

  void refused(size_t index, const RefusedAttach& refusal) {
    const QpState& qp = state_.qps[index];
    Interval when{refusal.time, qp.life.to};
    for (const Attachment& later : qp.attachments)
      if (later.mgid == refusal.mgid && later.when.to > when.from)
        when.to = std::min(when.to, later.when.from);
    if (when.from <= when.to) state_.obstacles.push_back({kAttachFailed, index, refusal.mgid, when});
  }

  void not_ready(size_t index, const Attachment& attachment) {
    const QpState& qp = state_.qps[index];
    const auto& changes = qp.phase.changes;
    for (size_t first = 0, end = 0; first < changes.size(); first = end + 1) {
      for (end = first; end < changes.size() && !can_receive(changes[end].value);) ++end;
      if (end == first) continue;
      const Time until = std::min(end < changes.size() ? changes[end].time : kForever, qp.phase_known_until);
      const Interval when = common(attachment.when, {changes[first].time, until});
      const bool throughout = first == 0 && end == changes.size();
      const bool matters =
          length_of(when) >= (qp.tapped ? kSettingUp : 2 * kTableLag) ||
          (throughout && when.from <= when.to && qp.tapped && has_traffic(attachment.mgid, when));
      // On a busy host, the poll that finds a new QP ready may come seconds after it was.
      const bool was_setting_up = !qp.tapped && first == 0 && end < changes.size();
      if (!matters || (was_setting_up && !has_traffic(attachment.mgid, when))) continue;
      const auto& last = *qp.phase.near(when.to - 1);
      state_.obstacles.push_back(
          {kQpNotReady,
           index,
           attachment.mgid,
           when,
           Confidence::proven,
           fmt::format("it is attached, but in {}, not in RTR or RTS", name_of(last.value)),
           {{last.at, fmt::format("the QP is in {}", name_of(last.value))},
            {attachment.at, "it is attached to " + group_text(attachment.mgid)}}});
    }
  }

  // A host that gets nothing shares no message with the sender, so the ledger cannot align it or judge its
  // messages. The keys can be compared all the same.
  void unlike_senders(size_t index, const Attachment& attachment) {
    const QpState& qp = state_.qps[index];
    const auto* own_pkey = qp.pkey.near(attachment.when.to);
    const auto* own_qkey = qp.qkey.near(attachment.when.to);
    if (own_pkey == nullptr || own_qkey == nullptr) return;
    std::optional<Obstacle> found;
    for (const Stream* stream : streams_.at(attachment.mgid)) {
      const Stream::Sighting& seen = stream->sightings[0];
      if (analysis_.point_of(seen.place).clock.domain == analysis_.points[qp.point].clock.domain) return;
      const MarkingUse& use = seen.markings[0];
      std::optional<uint16_t> pkey =
          analysis_.places[seen.place].kind == PlaceKind::wire ? use.marking.pkey : std::nullopt;
      const QpState* sender = state_.sender_of(*stream, stream->when.from);
      if (const auto* set = sender != nullptr ? sender->pkey.near(stream->when.from) : nullptr)
        pkey = set->value;
      const Evidence sent{use.first, "a message from " + sender_text(*stream)};
      if (pkey && !pkeys_match(*pkey, own_pkey->value)) {
        found = {kPkeyMismatch,
                 index,
                 attachment.mgid,
                 attachment.when,
                 Confidence::proven,
                 fmt::format("its P_Key is {:#06x}, and the sender's is {:#06x}", own_pkey->value, *pkey),
                 {{own_pkey->at, "the QP's P_Key is set"}, sent}};
      } else if (use.marking.qkey.value_or(own_qkey->value) != own_qkey->value) {
        found = {kQkeyMismatch,
                 index,
                 attachment.mgid,
                 attachment.when,
                 Confidence::proven,
                 fmt::format("its Q_Key is {:#010x}, and the messages carry {:#010x}", own_qkey->value,
                             use.marking.qkey.value_or(0)),
                 {{own_qkey->at, "the QP's Q_Key is set"}, sent}};
      } else {
        return;
      }
    }
    if (found) state_.obstacles.push_back(std::move(*found));
  }

  // Only where no packet was seen: a sender need not use the group's keys.
  void unlike_group(size_t index, const Attachment& attachment) {
    const QpState& qp = state_.qps[index];
    if (qp.raw_packet || length_of(attachment.when) < kSettingUp) return;
    std::optional<Noted<uint32_t>> qkey;
    std::optional<uint16_t> pkey = pkey_of(attachment.mgid);
    if (const auto found = group_qkeys_.find(attachment.mgid); found != group_qkeys_.end())
      qkey = found->second;
    const FabricGroup* group = analysis_.fabric ? analysis_.fabric->group(attachment.mgid) : nullptr;
    if (const GroupLife* life = group != nullptr ? group->life_at(attachment.when.from) : nullptr) {
      if (life->has(wire::mad::component::kQkey)) qkey = {0, life->at, life->record.qkey};
      if (life->has(wire::mad::component::kPkey)) pkey = life->record.pkey;
    }
    const auto* own_pkey = qp.pkey.near(attachment.when.to);
    const auto* own_qkey = qp.qkey.near(attachment.when.to);
    if (pkey && own_pkey != nullptr && !pkeys_match(*pkey | 0x8000, own_pkey->value)) {
      state_.obstacles.push_back(
          {kPkeyMismatch,
           index,
           attachment.mgid,
           attachment.when,
           Confidence::likely,
           fmt::format("its P_Key is {:#06x}, and the group's is {:#06x}", own_pkey->value, *pkey),
           {{own_pkey->at, "the QP's P_Key is set"}, {attachment.at, "it is attached"}}});
    } else if (qkey && own_qkey != nullptr && qkey->record != own_qkey->value) {
      state_.obstacles.push_back(
          {kQkeyMismatch,
           index,
           attachment.mgid,
           attachment.when,
           Confidence::possible,
           fmt::format("its Q_Key is {:#010x}, and the group's is {:#010x}", own_qkey->value, qkey->record),
           {{own_qkey->at, "the QP's Q_Key is set"}, {qkey->at, "the group is joined"}}});
    }
  }

  bool needs_ip_join(const QpState& qp, const Attachment& attachment) const {
    if (qp.ethernet == false) return false;
    if (attachment.mgid.is_ipv4() || attachment.rule) return true;
    return any_stream(attachment.mgid, [](const Stream& stream) {
      return std::ranges::any_of(stream.sightings, [](const Stream::Sighting& sighting) {
        return sighting.markings[0].marking.transport == wire::Transport::roce_v2;
      });
    });
  }

  void no_ip_membership(size_t index, const Attachment& attachment) {
    const QpState& qp = state_.qps[index];
    const auto watched = facts_.ip_lists_watched.find(qp.point);
    if (watched == facts_.ip_lists_watched.end() || !needs_ip_join(qp, attachment)) return;
    const IntervalSet& member = ip_members_[{qp.point, attachment.mgid}];
    for (const Interval& listed : watched->second) {
      if (!listed.overlaps(attachment.when)) continue;
      // Under `mcscope run`, the lists are first read a little after the first QP is made.
      const Interval known =
          common(attachment.when, {member.empty() && qp.tapped ? kAlways : listed.from, listed.to});
      for (const Interval& when : without(known, member)) {
        if (length_of(when) < (member.empty() ? kSettingUp : kTableLag)) continue;
        state_.obstacles.push_back(
            {kNoIpMembership,
             index,
             attachment.mgid,
             when,
             Confidence::likely,
             fmt::format("{}, but nothing on the host has joined the IP group, so no {} report asks for it",
                         attachment.rule ? "it has a flow rule" : "it is attached",
                         attachment.mgid.is_ipv4() ? "IGMP" : "MLD"),
             {{attachment.at, attachment.rule ? "the flow rule" : "the attach"},
              facts_.ip_lists_seen.at(qp.point)}});
      }
    }
  }

  const Analysis& analysis_;
  const KernelFacts& facts_;
  HostState& state_;
  std::map<std::pair<PointId, uint32_t>, std::vector<size_t>> qps_of_;
  std::map<Gid, std::vector<const Stream*>> streams_;  // by MGID, and by IP group
  std::map<std::pair<PointId, Gid>, IntervalSet> ip_members_;
  std::map<Gid, Noted<uint32_t>> group_qkeys_;
};

}  // namespace

bool can_receive(wire::QpPhase phase) { return phase >= wire::QpPhase::rtr && phase <= wire::QpPhase::sqe; }

void find_obstacles(const Analysis& analysis, const KernelFacts& facts, HostState& state) {
  Finder(analysis, facts, state).run();
}

}  // namespace mcscope::analyzer::host
