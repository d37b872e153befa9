// The kernel's records, and what they share with a program's.
#include "analyzer/domains/host/state/records.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace mcscope::analyzer::host {
namespace {

namespace tap = wire::host_tap;

constexpr std::array kHostTaps{tap::kAttach,    tap::kCmJoin,        tap::kKernelMad, tap::kTables,
                               tap::kResources, tap::kKeyViolations, tap::kCounters,  tap::kIpGroups};
constexpr uint16_t kFirstProgramType = 30, kFirstKernelType = 60, kLastKernelType = 89;
constexpr uint8_t kSendOnlyFullMember = 8;
constexpr Duration kLongestAge = Duration{1} << 48;
// A probe and the program's tap stamp one call this far apart at most.
constexpr Duration kSameCall = 100 * kMillisecond;

}  // namespace

void Records::observe(const Observation& seen) {
  if (seen.event == nullptr) return;
  current_ = seen.at;
  Recording& recording =
      recordings_.try_emplace(seen.recording, Recording{.point = seen.point, .when = {seen.time, seen.time}})
          .first->second;
  recording.when.to = std::max(recording.when.to, seen.time);
  const uint16_t type = seen.event->type();
  if (type >= kFirstProgramType && type < kFirstKernelType) return observe_program(seen);
  if (type >= kFirstKernelType && type <= kLastKernelType) return observe_kernel(seen);
  if (const auto start = seen.event->as<wire::CaptureStart>()) {
    recording.program = start->vantage == wire::Vantage::program;
    if (start->pid != 0) agent_pids_.emplace(seen.point, start->pid);
    if (start->vantage == wire::Vantage::wire && start->backend != "pcap") sniffed_.insert(seen.point);
    if (start->vantage == wire::Vantage::wire || start->vantage == wire::Vantage::mirror)
      state_.sees_rdma[seen.point] |= start->sees_rdma;
  }
  if (const auto status = seen.event->as<wire::TapStatus>()) take(seen, *status);
}

void Records::take(const Observation& seen, const wire::TapStatus& status) {
  Recording& recording = recordings_[seen.recording];
  recording.probed |= status.tap == tap::kAttach && status.active;
  const auto* name = std::ranges::find(kHostTaps, status.tap);
  if (status.active || name == kHostTaps.end()) return;
  recording.failures.try_emplace(*name, Noted<std::string>{seen.time, seen.at, printable(status.reason)});
  // A detach or a leave may go unreported, so what the probes showed is known only up to here.
  const auto cut = [&](Interval& when) { when.to = std::min(when.to, std::max(when.from, seen.time)); };
  for (QpState& qp : state_.qps) {
    if (*name != tap::kAttach || qp.tapped || qp.recording != seen.recording) continue;
    for (Attachment& attachment : qp.attachments) cut(attachment.when);
  }
  for (const auto& [id, index] : kernel_joins_) {
    if (*name == tap::kCmJoin && state_.joins[index].recording == seen.recording)
      cut(state_.joins[index].when);
  }
}

void Records::observe_kernel(const Observation& seen) {
  const wire::Event& event = *seen.event;
  if (const auto call = event.as<wire::QpAttach>()) take(seen, *call);
  if (const auto listed = event.as<wire::HostQp>()) take(seen, *listed);
  if (const auto call = event.as<wire::CmJoin>()) take(seen, *call);
  if (const auto id = event.as<wire::CmId>()) take(seen, *id);
  if (const auto entry = event.as<wire::HostGroup>()) take(seen, *entry);
  if (const auto reading = event.as<wire::RdmaCounter>()) take(seen, *reading);
  if (const auto port = event.as<wire::RdmaPort>(); port && port->present)
    ports_[{seen.point, printable(port->device)}] = *port;
  if (const auto listed = event.as<wire::TableListed>()) {
    recordings_[seen.recording].listed.try_emplace(
        listed->table,
        Noted<Duration>{seen.time, seen.at, std::clamp<Duration>(listed->interval, 0, kLongestAge)});
  }
}

QpState& Records::kernel_qp(const Observation& seen, const std::string& device, uint32_t qpn, uint32_t pid,
                            Time since) {
  const auto [found, is_new] = kernel_qps_.try_emplace({seen.point, device, qpn}, state_.qps.size());
  if (!is_new) {
    QpState& known = state_.qps[found->second];
    if (!known.destroyed) {
      if (pid == 0 || known.pid == 0 || known.pid == pid) return known.recording = seen.recording, known;
      destroy(known, seen.time);
    }
    found->second = state_.qps.size();
  }
  return state_.qps.emplace_back(QpState{.point = seen.point,
                                         .recording = seen.recording,
                                         .pid = pid,
                                         .qpn = qpn,
                                         .device = printable(device),
                                         .life = {since},
                                         .at = seen.at});
}

void Records::take(const Observation& seen, const wire::QpAttach& call) {
  const auto found = kernel_qps_.find({seen.point, call.device, call.qpn});
  QpState* const last = found != kernel_qps_.end() ? &state_.qps[found->second] : nullptr;
  // A probe's record may be written after the listing that no longer has its QP.
  if (last != nullptr && last->destroyed && !call.attach && seen.time <= last->life.to) {
    if (call.error != 0) return;
    for (Attachment& attachment : last->attachments) {
      if (attachment.mgid != call.mgid || !attachment.when.contains(seen.time)) continue;
      attachment.when.to = seen.time;
      attachment.ended_at = seen.at;
    }
    return detach(seen, *last, call.mgid, seen.time);
  }
  // Another process, or a kernel worker, may clean up.
  const bool known = last != nullptr && !last->destroyed;
  QpState& qp = kernel_qp(seen, call.device, call.qpn, known && !call.attach ? 0 : call.pid, seen.time);
  if (qp.process.empty()) qp.process = printable(call.process);
  if (!call.attach) {
    if (call.error == 0) detach(seen, qp, call.mgid, seen.time);
  } else if (call.error != 0) {
    refuse(qp, {seen.time, seen.at, call.mgid, call.error});
  } else {
    attach(qp, {.mgid = call.mgid, .when = {seen.time}, .at = seen.at});
  }
}

void Records::take(const Observation& seen, const wire::HostQp& listed) {
  if (!listed.present) {
    const auto found = kernel_qps_.find({seen.point, listed.device, listed.qpn});
    if (found != kernel_qps_.end() && !state_.qps[found->second].destroyed)
      destroy(state_.qps[found->second], seen.time);
    return;
  }
  const bool older = !recordings_[seen.recording].listed.contains(wire::HostTable::qps);
  QpState& qp = kernel_qp(seen, listed.device, listed.qpn, listed.pid, older ? kAlways : seen.time);
  qp.pid = listed.pid;
  qp.process = printable(listed.process);
  qp.raw_packet = listed.type == wire::HostQp::kRawPacket;
  qp.phase.set(seen.time, seen.at, static_cast<wire::QpPhase>(listed.state));
}

void Records::take(const Observation& seen, const wire::CmJoin& call) {
  const OfDevice key{seen.point, call.device, call.cm_id};
  if (!call.join) {
    for (auto [entry, end] = kernel_joins_.equal_range(key); entry != end; ++entry) {
      ProcessJoin& join = state_.joins[entry->second];
      if (join.record.address != call.group) continue;
      join.when.to = seen.time;
      join.left = true;
      kernel_joins_.erase(entry);
      return;
    }
    return;
  }
  ProcessJoin join{.point = seen.point,
                   .recording = seen.recording,
                   .pid = call.pid,
                   .process = printable(call.process),
                   .when = {seen.time},
                   .at = seen.at,
                   .record = {.address = call.group, .send_only = call.join_state == kSendOnlyFullMember}};
  if (call.error != 0) {
    join.failure = {seen.time, seen.at, call.error};
    join.when.to = seen.time;
  } else {
    kernel_joins_.emplace(key, state_.joins.size());
  }
  state_.joins.push_back(std::move(join));
}

void Records::take(const Observation& seen, const wire::CmId& id) {
  const OfDevice key{seen.point, id.device, id.cm_id};
  if (const auto found = resolved_.find(key); found != resolved_.end()) {
    if (id.present) return;
    state_.resolved[found->second].when.to = seen.time;
    resolved_.erase(found);
  } else if (id.present && id.destination && id.destination->is_multicast()) {
    resolved_[key] = state_.resolved.size();
    state_.resolved.push_back({.point = seen.point,
                               .recording = seen.recording,
                               .pid = id.pid,
                               .process = printable(id.process),
                               .when = {seen.time},
                               .at = seen.at,
                               .record = {.address = *id.destination}});
  }
}

void Records::take(const Observation& seen, const wire::HostGroup& entry) {
  const Recording& recording = recordings_[seen.recording];
  const auto listed = recording.listed.find(entry.table);
  const Duration interval =
      listed != recording.listed.end()
          ? std::clamp<Duration>(std::max(listed->second.record, entry.age), 0, 3600 * kSecond)
          : 0;
  const auto found = listed_groups_.find({seen.point, entry.netdev, entry.group});
  if (found != listed_groups_.end()) {
    ListedGroup& known = facts_.groups[found->second];
    // Ending with the recording that lasts longest, but not bridging the time between two.
    const bool continues =
        seen.time <= end_of(known.recording) + kSecond || known.recording == seen.recording;
    if (entry.present && continues && !recording.program) known.recording = seen.recording;
    if (entry.present && continues && (!recording.program || known.recording == seen.recording)) return;
    if (!entry.present) {
      known.membership.when.to = std::max(known.membership.when.from, seen.time - interval);
      known.membership.left = true;
      known.membership.doubt = interval;
    }
    listed_groups_.erase(found);
  }
  if (!entry.present) return;
  const bool older = listed == recording.listed.end();
  listed_groups_[{seen.point, entry.netdev, entry.group}] = facts_.groups.size();
  facts_.groups.push_back(
      {seen.point,
       seen.recording,
       entry.group,
       {.when = {older && !recording.program ? recording.when.from - kSecond : seen.time},
        .joined = !older,
        .doubt = interval,
        .evidence = {seen.at, fmt::format("the kernel lists {} as joined on {}", group_text(entry.group),
                                          printable(entry.netdev))}}});
}

void Records::take(const Observation& seen, const wire::RdmaCounter& reading) {
  CounterRise& counter = recordings_[seen.recording].counters[reading.name];
  if (counter.rise == 0) counter.at = seen.at;
  if (reading.rise == 0) return;
  const Interval when{before(seen, reading.age), seen.time};
  // A sniffer's queue counts into the same counter as the programs' QPs. Both are read now and then, so the
  // two readings of one overflow may lie a little apart.
  const auto own_overflow = [&](const BlindInterval& blind) {
    return blind.count && blind.when.overlaps({when.from - kSameCall, when.to + kSameCall});
  };
  if (reading.name == "out_of_buffer" && sniffed_.contains(seen.point) &&
      std::ranges::any_of(analysis_.places[seen.point].blind, own_overflow)) {
    counter.unattributed += reading.rise;
    return;
  }
  counter.rise += reading.rise;
  counter.when = counter.when.with(when);
}

void Records::attach(QpState& qp, const Attachment& attachment) {
  if (!attachment.rule) {
    const auto same = [&](const Attachment& known) { return !known.ended && known.mgid == attachment.mgid; };
    if (std::ranges::any_of(qp.attachments, same)) return;
    DeviceUse& use = uses_[{qp.point, qp.device, qp.tapped}];
    ++use.groups[attachment.mgid];
    ++use.attachments;
  }
  qp.attachments.push_back(attachment);
}

void Records::refuse(QpState& qp, RefusedAttach refusal) {
  for (const bool tapped : {false, true}) {
    const DeviceUse& use = uses_[{qp.point, qp.device, tapped}];
    const auto group = use.groups.find(refusal.mgid);
    refusal.groups = std::max(refusal.groups, static_cast<uint32_t>(use.groups.size()));
    refusal.qps_in_group = std::max(refusal.qps_in_group, group != use.groups.end() ? group->second : 0);
    refusal.attachments = std::max(refusal.attachments, use.attachments);
  }
  qp.refusals.push_back(refusal);
}

void Records::detach(QpState& qp, Attachment& attachment, Time time) {
  if (std::exchange(attachment.ended, true)) return;
  attachment.when.to = std::max(time, attachment.when.from);
  attachment.ended_at = current_;
  if (attachment.rule) return;
  DeviceUse& use = uses_[{qp.point, qp.device, qp.tapped}];
  if (--use.groups[attachment.mgid] == 0) use.groups.erase(attachment.mgid);
  --use.attachments;
}

void Records::detach(const Observation& seen, QpState& qp, const Gid& mgid, Time time) {
  bool known = false;
  for (Attachment& attachment : qp.attachments) {
    if (attachment.mgid != mgid || attachment.rule) continue;
    known = true;
    detach(qp, attachment, time);
  }
  if (!known && !qp.tapped)
    qp.attachments.push_back({.mgid = mgid,
                              .when = {recordings_[seen.recording].when.from, time},
                              .older = true,
                              .ended = true,
                              .at = seen.at,
                              .ended_at = seen.at});
}

void Records::destroy(QpState& qp, Time time) {
  qp.life.to = std::max(time, qp.life.from);
  qp.destroyed = true;
  for (Attachment& attachment : qp.attachments) {
    if (attachment.when.to == kForever) detach(qp, attachment, time);
  }
}

// Completions are placed by their local time, so the same must be done here to meet them to the nanosecond.
Time Records::before(const Observation& seen, Duration age) const {
  const Clock& clock = analysis_.points[seen.point].clock;
  Time local = seen.time;
  for (int step = 0; step < 5; ++step)
    local = std::clamp(local + (seen.time - clock.to_common(local)), kAlways, kForever);
  return clock.to_common(local - std::clamp<Duration>(age, 0, kLongestAge));
}

// A recording goes on after its last record, which only its places tell.
Time Records::end_of(uint32_t number) const {
  const Recording& recording = recordings_.at(number);
  for (const Interval& watched : analysis_.places[recording.point].watched)
    if (!recording.program && watched.contains(recording.when.to)) return watched.to;
  return recording.when.to;
}

Time Records::working_until(uint32_t recording, std::initializer_list<std::string_view> taps) const {
  Time until = kForever;
  for (const auto& [name, failure] : recordings_.at(recording).failures) {
    if (std::ranges::count(taps, name) != 0) until = std::min(until, failure.time);
  }
  return until;
}

void Records::drop_doubles() {
  std::multimap<std::pair<PointId, uint32_t>, Interval> tapped_qps;
  std::multimap<std::pair<PointId, Gid>, Time> tapped_joins;
  for (const QpState& qp : state_.qps)
    if (qp.tapped) tapped_qps.emplace(std::pair(qp.point, qp.qpn), qp.life);
  for (const ProcessJoin& join : state_.joins)
    if (join.tapped) tapped_joins.emplace(std::pair(join.point, join.record.address), join.when.from);
  // A container's pids are not the kernel's, so they are not compared.
  std::erase_if(state_.qps, [&](const QpState& qp) {
    const auto [first, end] = tapped_qps.equal_range({qp.point, qp.qpn});
    return !qp.tapped &&
           std::any_of(first, end, [&](const auto& other) { return other.second.overlaps(qp.life); });
  });
  std::erase_if(state_.joins, [&](const ProcessJoin& join) {
    const auto [first, end] = tapped_joins.equal_range({join.point, join.record.address});
    return !join.tapped && std::any_of(first, end, [&](const auto& other) {
      return std::abs(other.second - join.when.from) < kSameCall;
    });
  });
}

// The name helps where an agent gave no pid, or had one of a container's.
void Records::mark_agents() {
  const auto is_agent = [&](const auto& one) {
    return !one.tapped && (agent_pids_.contains({one.point, one.pid}) || one.process == "mcscope" ||
                           one.process == "mcscope-agent");
  };
  for (QpState& qp : state_.qps) qp.of_agent = is_agent(qp);
  for (auto* joins : {&state_.joins, &state_.resolved})
    for (ProcessJoin& join : *joins) join.of_agent = is_agent(join);
}

KernelFacts Records::finish() {
  const auto close = [&](Interval& when, uint32_t recording, Time at_latest = kForever) {
    if (when.to == kForever) when.to = std::max(when.from, std::min(at_latest, end_of(recording)));
  };
  for (QpState& qp : state_.qps) {
    close(qp.life, qp.recording);
    const auto addressed = facts_.addressed.lower_bound({qp.point, qp.pid, {}});
    qp.addresses_groups = addressed != facts_.addressed.end() && std::get<0>(*addressed) == qp.point &&
                          std::get<1>(*addressed) == qp.pid;
    for (Attachment& attachment : qp.attachments) close(attachment.when, qp.recording);
    if (!qp.tapped) qp.phase_known_until = working_until(qp.recording, {tap::kTables, tap::kResources});
    const auto port = ports_.find({qp.point, qp.device});
    if (qp.tapped || port == ports_.end()) continue;
    qp.ethernet = port->second.ethernet;
    qp.mtu = port->second.mtu;
    qp.limits = {port->second.max_mcast_grp, port->second.max_mcast_qp_attach,
                 port->second.max_total_mcast_qp_attach};
  }
  for (ProcessJoin& join : state_.joins) close(join.when, join.recording);
  for (ProcessJoin& id : state_.resolved)
    close(id.when, id.recording, working_until(id.recording, {tap::kTables, tap::kResources}));
  for (ListedGroup& listed : facts_.groups)
    close(listed.membership.when, listed.recording, working_until(listed.recording, {tap::kIpGroups}));
  for (const auto& [number, recording] : recordings_) {
    if (recording.probed && !recording.failures.contains(tap::kAttach)) facts_.attaches_probed.insert(number);
    // A program's own records say more than the taps beside it.
    for (const auto& [name, failure] : recording.failures) {
      if (!recording.program)
        state_.tap_failures.push_back({recording.point, std::string(name), failure.record});
    }
    if (const auto listed = recording.listed.find(wire::HostTable::ip_groups);
        listed != recording.listed.end()) {
      Interval watched{listed->second.time};
      close(watched, number, working_until(number, {tap::kIpGroups}));
      facts_.ip_lists_watched[recording.point].add(watched);
      facts_.ip_lists_seen[recording.point] = {listed->second.at,
                                               "the kernel's IGMP and MLD lists do not hold the group"};
    }
    for (const auto& [name, counter] : recording.counters) {
      CounterRise& most = state_.counters[{recording.point, name}];
      if (counter.rise + counter.unattributed >= most.rise + most.unattributed) most = counter;
    }
  }
  drop_doubles();
  mark_agents();
  for (size_t index = 0; index < state_.qps.size(); ++index)
    state_.qps_by_number.emplace(std::pair(state_.qps[index].point, state_.qps[index].qpn), index);
  return std::move(facts_);
}

}  // namespace mcscope::analyzer::host
