// The records of `mcscope run`.
#include "analyzer/domains/host/state/records.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::host {
namespace {

using Step = wire::ProgramJoin::Step;

// The streams' groups that a rule steers.
std::set<Gid> groups_of(const wire::FlowRule& rule, const std::vector<Stream>& streams) {
  if (rule.type != 0) return {};  // sniffer and default rules want no group in particular
  if (rule.destination) return {*rule.destination};
  std::set<Gid> groups;
  for (const Stream& stream : streams) {
    const Gid& group = stream.group;
    const Mac mac =
        group.is_ipv4() ? 0x0100'5e00'0000 | (group.ipv4() & 0x7f'ffff) : 0x3333'0000'0000 | group.ipv4();
    if (rule.mac == mac) groups.insert(group);
  }
  return groups;
}

}  // namespace

template <class Record>
void Records::take_for_qp(const Observation& seen) {
  const auto record = seen.event->as<Record>();
  if (!record) return;
  const auto found = tapped_qps_.find({seen.recording, record->pid, record->qpn});
  if (found != tapped_qps_.end()) take(seen, state_.qps[found->second], *record);
}

void Records::observe_program(const Observation& seen) {
  const wire::Event& event = *seen.event;
  if (const auto start = event.as<wire::ProcessStart>()) {
    end_process(seen, start->pid, seen.time);
    names_[{seen.recording, start->pid}] = printable(start->name);
  }
  if (const auto exit = event.as<wire::ProcessExit>()) end_process(seen, exit->pid, before(seen, exit->age));
  if (const auto created = event.as<wire::QpCreate>()) take(seen, *created);
  if (const auto step = event.as<wire::ProgramJoin>()) take(seen, *step);
  if (const auto totals = event.as<wire::ReceiveQueue>()) take(seen, *totals);
  if (const auto address = event.as<wire::AddressHandle>())
    facts_.addressed.emplace(seen.point, address->pid, address->mgid);
  take_for_qp<wire::QpModify>(seen);
  take_for_qp<wire::ProgramAttach>(seen);
  take_for_qp<wire::FlowRule>(seen);
  take_for_qp<wire::FailedCompletions>(seen);
  take_for_qp<wire::OversizeSends>(seen);
  take_for_qp<wire::QpHidden>(seen);
  take_for_qp<wire::QpDestroy>(seen);
}

void Records::end_process(const Observation& seen, uint32_t pid, Time time) {
  const auto close = [&](std::map<OfProcess, size_t>& open, const auto& end) {
    const auto first = open.lower_bound({seen.recording, pid, 0});
    const auto last = open.upper_bound({seen.recording, pid, UINT32_MAX});
    std::for_each(first, last, [&](const auto& entry) { end(entry.second); });
    open.erase(first, last);
  };
  close(tapped_qps_, [&](size_t qp) { destroy(state_.qps[qp], time); });
  close(tapped_joins_, [&](size_t index) {
    ProcessJoin& join = state_.joins[index];
    join.when.to = std::clamp(time, join.when.from, std::max(join.when.from, join.when.to));
    join.left = true;
  });
  close(queues_, [](size_t) {});
}

void Records::take(const Observation& seen, const wire::QpCreate& created) {
  const auto [queue, is_new] =
      queues_.try_emplace({seen.recording, created.pid, created.queue}, state_.queues.size());
  if (is_new) state_.queues.push_back({.samples = {{seen.time, seen.at}}});
  tapped_qps_[{seen.recording, created.pid, created.qpn}] = state_.qps.size();
  QpState& qp = state_.qps.emplace_back(QpState{
      .point = seen.point,
      .recording = seen.recording,
      .pid = created.pid,
      .qpn = created.qpn,
      .process = names_[{seen.recording, created.pid}],
      .device = printable(created.device),
      .life = {seen.time},
      .at = seen.at,
      .raw_packet = created.raw_packet,
      .limits = {created.max_mcast_grp, created.max_mcast_qp_attach, created.max_total_mcast_qp_attach},
      .tapped = true,
      .queue = queue->second,
      .receive_depth = created.receive_depth,
      .waits_for_events = created.waits_for_events,
      .blocks_loopback = created.blocks_loopback});
  qp.phase.set(seen.time, seen.at, wire::QpPhase::reset);
}

void Records::take(const Observation& seen, const wire::ProgramJoin& step) {
  const OfProcess key{seen.recording, step.pid, step.id};
  const auto [found, is_new] = tapped_joins_.try_emplace(key, state_.joins.size());
  if (is_new) {
    state_.joins.push_back({.point = seen.point,
                            .recording = seen.recording,
                            .pid = step.pid,
                            .process = names_[{seen.recording, step.pid}],
                            .tapped = true,
                            .when = {seen.time},
                            .at = seen.at,
                            .record = step});
  }
  ProcessJoin& join = state_.joins[found->second];
  if (step.step == Step::left) {
    join.when.to = std::min(join.when.to, seen.time);
    join.left = true;
    tapped_joins_.erase(found);
    return;
  }
  join.record = step;
  if (step.step == Step::joined) join.confirmed = true;
  if (step.step == Step::failed) {
    join.failure = {seen.time, seen.at, static_cast<int>(step.error)};
    join.when.to = seen.time;
  }
}

void Records::take(const Observation& seen, const wire::ReceiveQueue& totals) {
  const auto found = queues_.find({seen.recording, totals.pid, totals.queue});
  if (found == queues_.end()) return;
  QueueState& queue = state_.queues[found->second];
  const QueueState::Sample last = queue.samples.back();
  if (totals.posted != last.posted || totals.completed != last.completed)
    queue.samples.push_back({std::max(seen.time, last.time), seen.at, totals.posted, totals.completed});
  queue.smallest = totals.smallest;
  queue.largest = totals.largest;
  if (totals.drained) queue.drained = before(seen, *totals.drained);
  if (totals.polled) queue.polled = before(seen, *totals.polled);
  for (size_t index = 0; index < totals.late_count(); ++index) {
    const wire::LateBuffer ages = totals.late_buffer(index);
    const QueueState::Late least =
        queue.late.empty() ? QueueState::Late{kAlways, kAlways, kAlways} : queue.late.back();
    queue.late.push_back({std::max(least.earliest, before(seen, ages.earliest)),
                          std::max(least.previous, before(seen, ages.previous)),
                          std::max(least.posted, before(seen, ages.posted))});
  }
}

void Records::take(const Observation& seen, QpState& qp, const wire::QpModify& change) {
  if (change.state) qp.phase.set(seen.time, seen.at, *change.state);
  if (change.qkey) qp.qkey.set(seen.time, seen.at, *change.qkey);
  if (change.pkey) qp.pkey.set(seen.time, seen.at, *change.pkey);
  if (change.ethernet) qp.ethernet = change.ethernet;
  if (change.mtu) qp.mtu = change.mtu;
  // On Ethernet, index 0 is a link-local address that says little; there the launcher records the port's.
  if (change.ethernet == false && change.port_gid && !change.port_gid->empty())
    claims_.push_back({seen.point, *change.port_gid});
}

void Records::take(const Observation& seen, QpState& qp, const wire::ProgramAttach& call) {
  if (call.detach) {
    if (call.error == 0) detach(seen, qp, call.mgid, before(seen, call.took));
  } else if (call.error != 0) {
    refuse(qp, {seen.time, seen.at, call.mgid, static_cast<int>(call.error)});
  } else {
    attach(qp, {.mgid = call.mgid, .when = {seen.time}, .at = seen.at});
  }
}

void Records::take(const Observation& seen, QpState& qp, const wire::FlowRule& rule) {
  if (rule.removed) {
    for (Attachment& attachment : qp.attachments)
      if (attachment.rule && attachment.rule->id == rule.id) detach(qp, attachment, seen.time);
    return;
  }
  for (const Gid& group : groups_of(rule, analysis_.streams)) {
    if (rule.error != 0) {
      refuse(qp, {seen.time, seen.at, group, static_cast<int>(rule.error), true});
    } else {
      attach(qp, {.mgid = group, .when = {seen.time}, .at = seen.at, .rule = rule});
    }
  }
}

void Records::take(const Observation& seen, QpState& qp, const wire::FailedCompletions& failures) {
  const Time time = before(seen, failures.age);
  const bool flushed = failures.status == wire::FailedCompletions::kFlushed;
  // Receives are flushed only in the error state. Whether another failure leads there is the adapter's
  // choice.
  if (flushed && !failures.sent && time >= qp.phase.changes.back().time)
    qp.phase.set(time, seen.at, wire::QpPhase::error);
  if (!flushed) qp.failures.push_back({time, seen.at, failures});
}

void Records::take(const Observation& seen, QpState& qp, const wire::OversizeSends& sends) {
  for (auto& [time, at, known] : qp.oversize) {
    if (known.mgid != sends.mgid) continue;
    known.count += sends.count;
    known.longest = std::max(known.longest, sends.longest);
    return;
  }
  qp.oversize.push_back({seen.time, seen.at, sends});
}

void Records::take(const Observation& seen, QpState& qp, const wire::QpHidden& hidden) {
  if (!qp.hidden) qp.hidden = {seen.time, seen.at, hidden};
}

void Records::take(const Observation& seen, QpState& qp, const wire::QpDestroy& gone) {
  destroy(qp, seen.time);
  tapped_qps_.erase({seen.recording, gone.pid, gone.qpn});
}

}  // namespace mcscope::analyzer::host
