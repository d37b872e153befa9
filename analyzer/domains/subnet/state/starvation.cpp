// Whether a join failed because the MLID pool was full. The status alone does not say.
#include <fmt/core.h>

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/subnet/state/refusals.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

namespace mad = wire::mad;

namespace {

// Another port's creation of a group that shows that there was room at `time`.
const Creation* creation_elsewhere(const SubnetState& fabric, const Gid& refused, Time time,
                                   const PoolCount& then) {
  constexpr int kMostLookedAt = 64;
  const Creation* uncertain = nullptr;
  auto next = std::ranges::upper_bound(fabric.creations, time, {}, &Creation::time);
  for (int looked = 0; next != fabric.creations.end() && looked < kMostLookedAt; ++next, ++looked) {
    const auto* pool = fabric.pool.near(next->time);
    if (next->gid.guid() == refused.guid()) continue;
    if (next->certain && pool->value.freed == then.freed) return &*next;
    // Without the SM's view it may have joined an old group; MLIDs that count up beyond all others are new.
    if (next->mlid <= then.highest) continue;
    if (next->certain || next->mlid == then.highest + 1 ||
        (uncertain != nullptr && next->mlid == uncertain->mlid + 1))
      return &*next;
    uncertain = &*next;
  }
  return nullptr;
}

}  // namespace

Refusal exhausted(Confidence confidence, std::string reason) {
  Refusal refusal = refusal_of("mlid-exhausted", confidence, "MLID", std::move(reason), {});
  refusal.code = kMlidExhausted;
  return refusal;
}

Refusal out_of_resources(const SubnetState& fabric, const Transaction& transaction, uint16_t status) {
  const Time time = transaction.answered;
  const auto* change = fabric.pool.at(time);
  const PoolCount then = change != nullptr ? change->value : PoolCount{};
  const auto size = pool_size(fabric);
  const GroupLife* life = fabric.groups[transaction.group].life_at(time);
  const bool needs_mlid = status == mad::status::kNoResources && (life == nullptr || life->first_seen > time);
  const uint32_t span = then.highest != 0 ? then.highest - mad::kFirstMlid + 1U : 0;
  const bool all_seen = fabric.seen_from_start(time);

  // The SM gives out the lowest free MLID, so the last one shows that all were taken, also by groups not
  // seen.
  if (needs_mlid && size && (then.used >= *size || (span >= *size && then.seen == then.used))) {
    return exhausted(then.used >= *size || all_seen ? Confidence::proven : Confidence::likely,
                     fmt::format("all {} MLIDs were in use", grouped(*size)));
  }
  if (const Creation* other = creation_elsewhere(fabric, transaction.join.gid, time, then)) {
    Refusal refusal =
        refusal_of("other", other->certain ? Confidence::proven : Confidence::likely, {},
                   fmt::format("the pool had room: {} went on to create a group", fabric.name_of(other->gid)),
                   "look for a limit on this port's groups in the SM's configuration, or for a virtual "
                   "function in its host's driver");
    refusal.code = kPortGroupLimit;
    refusal.evidence.push_back(
        {other->at, fmt::format("{} gets MLID {:#06x}", fabric.name_of(other->gid), other->mlid)});
    return refusal;
  }
  if (status != mad::status::kNoResources) {
    return refusal_of("other", Confidence::proven, {}, "the SA's policy forbids it",
                      "look for the port in the SM's log and access rules");
  }
  if (!needs_mlid || (size && all_seen && then.used > 0 && span < *size && fabric.starved_ports.size() < 2)) {
    return refusal_of("other", Confidence::likely, {},
                      needs_mlid
                          ? fmt::format("the SM lacked something else than MLIDs: {} of {} were in use",
                                        grouped(then.used), grouped(*size))
                          : "the SM lacked something else than an MLID, as the group had one",
                      "look for the port in the SM's log, and for a limit on groups per port");
  }
  if (std::ranges::any_of(fabric.log, [](const LoggedError& line) { return line.error == 0x1b19; })) {
    return exhausted(Confidence::proven, "OpenSM's log says that it found no free MLID");
  }
  // Groups come and go, so a later list may show a pool that is no longer quite full. It counts only where
  // the state at the refusal is not known better.
  const PoolCount listed = fabric.pool.changes.empty() ? PoolCount{} : fabric.pool.changes.back().value;
  if (size && !all_seen && then.seen == then.used && listed.highest + 1U >= mad::kFirstMlid + *size &&
      listed.used * 10 >= *size * 9) {
    return exhausted(
        Confidence::likely,
        fmt::format("{} of {} MLIDs were in use when the groups were listed, and the last had been given out",
                    grouped(listed.used), grouped(*size)));
  }
  // Switch tables come in multiples of 512 entries.
  const bool table_sized = span >= 512 && (span % 512 == 0 || then.highest == mad::kLastMlid);
  // Ports that all hold groups may each be at a limit of their own.
  const bool all_ports_stopped = fabric.starved_ports.size() >= 2 && !fabric.starved_without_groups.empty() &&
                                 span >= 32 && then.used * 2 > span;
  if (!size && then.seen == then.used && (table_sized || all_ports_stopped)) {
    return exhausted(Confidence::likely,
                     fmt::format("MLIDs were given out up to {:#06x}, and then no more", then.highest));
  }
  return refusal_of("unknown", Confidence::proven, {},
                    "the MLID pool may be full, or the port may have a limit of its own",
                    "count the groups with `mcscope snapshot -w FILE`, and analyze that file with this one");
}

}  // namespace mcscope::analyzer
