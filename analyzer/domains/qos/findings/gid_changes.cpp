// gid-changed: a GID index lost its address while a sender was using it.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "analyzer/domains/qos/kinds.hpp"

namespace mcscope::analyzer {
namespace {

std::string slot_text(const GidSlot& slot) {
  return fmt::format("{} (RoCEv{}, {})", slot.gid.short_text(), slot.roce_v2 ? 2 : 1,
                     slot.vlan ? fmt::format("VLAN {}", *slot.vlan) : "untagged");
}

bool uses(const Analysis& analysis, const FlowPriority& flow, const GidChange& change) {
  const wire::Transport transport = flow.seen.marking.transport;
  if (flow.source != change.before.gid || (flow.stream && !analysis.streams[*flow.stream].qpn)) return false;
  if (transport != wire::Transport::none && (transport == wire::Transport::roce_v2) != change.before.roce_v2)
    return false;
  // The change may be what ended the flow, at any time before its next packets were due.
  const Interval sent = flow.seen.when;
  const Duration gap =
      (sent.to - sent.from) / static_cast<Duration>(std::max<uint64_t>(flow.seen.packets, 2) - 1);
  return Interval{sent.from, sent.to + 3 * std::min(gap, kSecond / 3)}.overlaps(change.when);
}

}  // namespace

void diagnose_gid_changes(const Analysis& analysis, Conclusions& out) {
  const QosState& qos = *analysis.state<QosState>();
  FlowFindings findings;
  for (const GidChange& change : qos.gid_changes) {
    const GidTable& table = qos.gid_tables[change.table];
    const auto user = std::ranges::find_if(
        qos.flows, [&](const FlowPriority& flow) { return uses(analysis, flow, change); });
    if (user == qos.flows.end()) continue;

    const auto now = std::ranges::find(table.slots, change.before.index, &GidSlot::index);
    const bool replaced = now->present && slot_text(*now) != slot_text(change.before);
    const GidSlot* moved = table.find(change.before.gid, change.before.roce_v2);
    if (moved != nullptr && (!moved->present || moved->index == change.before.index)) moved = nullptr;
    Finding finding{
        .code = kGidChanged,
        .confidence = replaced || moved != nullptr ? Confidence::likely : Confidence::possible,
        .summary = fmt::format(
            "GID index {} of {} {} while {} was using it", change.before.index, table.port,
            replaced ? fmt::format("changed from {} to {}", slot_text(change.before), slot_text(*now))
                     : "lost " + slot_text(change.before),
            flow_text(analysis, *user)),
        .fix = fmt::format(
            "{}look the index up by address whenever the table changes (IBV_EVENT_GID_CHANGE), and make the "
            "address handles again; or let rdma_cm choose it",
            moved != nullptr ? fmt::format("that address is now at GID index {}; ", moved->index) : ""),
        .point = table.point,
        .evidence = {
            {change.before.at, fmt::format("index {} is {}", change.before.index, slot_text(change.before))},
            {user->seen.first, "sent from that address"},
            {change.at, "the table has changed"}}};
    findings.add(analysis, fmt::format("{} {}", change.table, change.before.index), *user, finding);
  }
  findings.move_to(out);
}

}  // namespace mcscope::analyzer
