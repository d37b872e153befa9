// The MLID pool, and MLIDs that are outdated or shared.
#include <fmt/core.h>

#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace mad = wire::mad;

// The port that holds most groups, unless the SM keeps more without any holder, or another holds as many.
const PoolUse::Holder* chief_holder(const PoolUse& use) {
  if (use.holders.empty() || use.holders.front().groups <= use.without_holder) return nullptr;
  const bool tied = use.holders.size() > 1 && use.holders[1].groups == use.holders.front().groups;
  return tied ? nullptr : &use.holders.front();
}

// "256 after 1.2 s, 512 after 2.3 s, ..."
std::string growth_text(const SubnetState& fabric) {
  const auto& changes = fabric.mlids_in_use.changes;
  if (changes.empty() || changes.back().time == kAlways) return {};
  const uint32_t peak = std::ranges::max(changes, {}, &History<uint32_t>::Change::value).value;
  std::vector<std::string> steps;
  for (const auto& change : changes) {
    if (steps.size() == 4 || change.value * 4 < peak * (steps.size() + 1)) continue;
    steps.push_back(fmt::format("{} after {}", grouped(change.value),
                                duration_text(std::max<Duration>(0, change.time - fabric.when.from))));
  }
  return "MLIDs in use: " + listed(steps);
}

void describe_pool(const FabricCase& of, const PoolUse& use, Finding& finding) {
  const SubnetState& fabric = of.fabric;
  if (const auto limiter = pool_limiter(fabric)) {
    const FabricNode& node = fabric.nodes[*limiter];
    finding.evidence.push_back(
        {node.capacity_seen, fmt::format("{} has the smallest multicast table: {} entries",
                                         fabric.node_name(*limiter), grouped(node.multicast_capacity))});
  }
  std::vector<std::string> holders;
  std::vector<std::string> kinds;
  holders.reserve(use.holders.size());
  kinds.reserve(use.kinds.size());
  for (const auto& holder : use.holders)
    holders.push_back(fmt::format("{} {}", fabric.name_of(holder.gid), grouped(holder.groups)));
  for (const auto& kind : use.kinds) kinds.push_back(fmt::format("{} {}", kind.name, grouped(kind.groups)));
  if (!holders.empty()) finding.details.push_back("groups by full member: " + listed(holders, 5));
  if (!kinds.empty()) finding.details.push_back("groups by kind: " + listed(kinds, 8));
  if (std::string growth = growth_text(fabric); !growth.empty()) finding.details.push_back(std::move(growth));

  const uint32_t size = pool_size(fabric).value_or(use.highest != 0 ? use.highest - mad::kFirstMlid + 1U : 0);
  PoolUse counted_use = use;
  counted_use.without_holder += size - std::min(size, use.used);
  if (counted_use.without_holder > 0) {
    finding.details.push_back(
        fmt::format("{} with no known full member", counted(counted_use.without_holder, "MLID")));
  }
  if (const auto* chief = chief_holder(counted_use)) {
    finding.gid = chief->gid;
    finding.point = of.analysis.owner_of(chief->gid);
    finding.summary += fmt::format("; {} holds {}, {} of them alone", fabric.name_of(chief->gid),
                                   counted(chief->groups, "group"), grouped(chief->alone));
    finding.fix =
        fmt::format("find what joins groups on {} and never leaves them", fabric.name_of(chief->gid));
  } else if (use.used == 0 || counted_use.without_holder > use.without_holder) {
    finding.fix = "see who holds the groups with `mcscope snapshot -w FILE`";
  } else if (use.without_holder * 2 >= use.used) {
    finding.summary += "; no port is known to hold most of them";
    finding.fix =
        "list the members with an SM_Key; if the groups have none, the SM keeps them: check partitions.conf, "
        "or restart it";
  } else {
    finding.fix = "use fewer groups";
  }
  if (!use.kinds.empty() && use.kinds.front().name == "IPv6 solicited-node") {
    finding.fix =
        "set `consolidate_ipv6_snm_req TRUE` in opensm.conf, so that solicited-node groups share an MLID";
  }
}

const FabricGroup* group_with_mlid(const SubnetState& fabric, uint16_t mlid, Time time) {
  for (const FabricGroup& group : fabric.groups) {
    const GroupLife* life = group.life_at(time);
    if (life != nullptr && life->record.mlid == mlid && life->first_seen <= time) return &group;
  }
  return nullptr;
}

// The life, if any, whose MLID a use of `mlid` missed. A use that a prompt change ended is still one.
const GroupLife* missed_life(const FabricGroup& group, uint16_t mlid, const Interval& when) {
  for (const GroupLife& life : group.lives) {
    const Time last = std::min(when.to, life.when.to);
    if (life.when.overlaps(when) && life_with_other_mlid(group, mlid, last) == &life) return &life;
  }
  return nullptr;
}

// The deleted group's last life, if its MLID has gone to another group by then.
const GroupLife* outlived_life(const SubnetState& fabric, const FabricGroup& group, uint16_t mlid,
                               Time time) {
  if (group.lives.empty() || group.lives.back().when.to >= time || group.lives.back().record.mlid != mlid)
    return nullptr;
  return group_with_mlid(fabric, mlid, time) != nullptr ? &group.lives.back() : nullptr;
}

Finding stale_finding(const FabricCase& of, const FabricGroup& group, const GroupLife& life, uint16_t mlid,
                      const std::string& user) {
  const auto had = std::ranges::find(group.lives, mlid, [](const GroupLife& old) { return old.record.mlid; });
  Finding finding{
      .code = kMlidStale,
      .severity = Severity::warning,
      .confidence = had != group.lives.end() ? Confidence::proven : Confidence::likely,
      .summary = fmt::format("{} MLID {:#06x}, but {} has {:#06x}", user, mlid, group_text(group.mgid),
                             life.record.mlid),
      .fix = "join again after the group is deleted or the SM restarts, and use the MLID of the new reply",
      .mgid = group.mgid,
      .evidence = {{life.at, fmt::format("the group has MLID {:#06x}", life.record.mlid)}},
      .fault = group.mgid.text()};
  if (life.record.mlid == mlid) {
    finding.summary = fmt::format("{} MLID {:#06x}, which {} gave up when it was deleted", user, mlid,
                                  group_text(group.mgid));
    finding.evidence.push_back({life.ended_at, "the group is deleted"});
  } else if (had != group.lives.end()) {
    finding.evidence.push_back({had->at, fmt::format("it had MLID {:#06x} at another time", mlid)});
  }
  if (const FabricGroup* other = group_with_mlid(of.fabric, mlid, kForever);
      other != nullptr && other != &group) {
    finding.details.push_back(fmt::format("MLID {:#06x} now belongs to {}", mlid, group_text(other->mgid)));
  }
  return finding;
}

}  // namespace

void diagnose_pool(const FabricCase& of) {
  const SubnetState& fabric = of.fabric;
  Finding finding{.code = kMlidExhausted, .confidence = Confidence::possible};
  std::map<Gid, uint64_t> refused;
  std::string reason;
  Time time = kForever;
  for (const auto& [id, refusal] : fabric.refusals) {
    const Transaction& transaction = fabric.transactions[id];
    if (refusal.code != finding.code || !of.chosen(fabric.groups[transaction.group])) continue;
    const FrameRef at = transaction.last_frame();
    if (refused[transaction.join.gid]++ == 0 && refused.size() <= 4) {
      finding.evidence.push_back(
          {at, fmt::format("{} is refused {}: no resources", fabric.name_of(transaction.join.gid),
                           group_text(transaction.join.mgid))});
    }
    finding.frames.push_back(at);
    finding.when = Interval{finding.when ? finding.when->from : transaction.join.time, transaction.answered};
    finding.confidence = std::max(finding.confidence, refusal.confidence);
    reason = refusal.reason;
    time = transaction.answered;
    ++finding.count;
  }
  for (const LoggedError& line : fabric.log) {
    if (line.error != 0x1b19 || !refused.empty()) continue;
    if (finding.count++ == 0) finding.evidence.push_back({line.at, "ERR 1B19"});
    finding.confidence = Confidence::proven;
    reason = "OpenSM found no free MLID";
  }

  const auto size = pool_size(fabric);
  const auto* last = fabric.mlids_in_use.at(kForever);
  if (finding.count == 0 &&
      (!size || last == nullptr || last->value < *size || !of.analysis.options.groups.empty()))
    return;
  const PoolUse use = pool_use(fabric, time);
  if (finding.count == 0) {
    finding.severity = Severity::warning;
    finding.confidence = Confidence::proven;
    finding.summary =
        fmt::format("all {} MLIDs are in use, so the next new group will be refused", grouped(use.used));
  } else {
    finding.summary = fmt::format("{} failed because {}", counted(finding.count, "join"), reason);
  }
  std::vector<std::string> victims;
  victims.reserve(refused.size());
  for (const auto& [port, count] : refused)
    victims.push_back(fmt::format("{} {}", fabric.name_of(port), counted(count, "time")));
  if (!victims.empty()) finding.details.push_back("refused: " + listed(victims));
  describe_pool(of, use, finding);
  if (!finding.when && last != nullptr) finding.when = Interval{last->time, last->time};
  of.costs.charge(
      finding, [](const Cost&) { return true; }, Costs::Count::as_it_is);
  of.report(std::move(finding));
}

void diagnose_stale_mlids(const FabricCase& of) {
  std::map<std::tuple<Gid, Gid, uint16_t>, Finding> senders;
  for (const Stream& stream : of.analysis.streams) {
    const FabricGroup* group = group_of(of.fabric, stream);
    if (group == nullptr) continue;
    const auto sender = sender_port_of(of.fabric, stream);
    for (const Stream::Sighting& sighting : stream.sightings) {
      for (const MarkingUse& use : sighting.markings) {
        const uint16_t dlid = use.marking.dlid.value_or(0);
        const GroupLife* life = missed_life(*group, dlid, use.when);
        if (life == nullptr) life = outlived_life(of.fabric, *group, dlid, use.when.to);
        const std::tuple key{group->mgid, stream.source, dlid};
        if (life == nullptr || senders.contains(key)) continue;
        Finding finding =
            stale_finding(of, *group, *life, dlid,
                          (sender ? of.fabric.name_of(*sender) : sender_text(stream)) + " sends to");
        finding.point = stream.sender_point;
        finding.gid = sender;
        finding.qpn = stream.qpn;
        finding.count = 1;
        finding.when = Interval{std::max(use.when.from, life->when.from), use.when.to};
        finding.evidence.insert(finding.evidence.begin(),
                                {use.first, fmt::format("the first packet to DLID {:#06x}", dlid)});
        of.costs.charge(finding, [&](const Cost& cost) {
          return cost.group == group && (!sender || cost.is_at(*sender));
        });
        senders.emplace(key, std::move(finding));
      }
    }
  }
  for (auto& [key, finding] : senders) of.report(std::move(finding));

  absl::flat_hash_set<std::tuple<PointId, uint32_t, Gid>> reported;
  for (const GroupAttachment& attachment : of.fabric.attachments) {
    const FabricGroup* group = of.fabric.group(attachment.mgid);
    const GroupLife* life = group != nullptr && of.chosen(*group)
                                ? missed_life(*group, attachment.mlid, attachment.when)
                                : nullptr;
    // A program that follows the change detaches just after its new join.
    if (life == nullptr || attachment.when.to - std::max(life->first_seen, attachment.when.from) < kSecond)
      continue;
    if (!reported.insert({attachment.point, attachment.qpn, attachment.mgid}).second) continue;
    Finding finding = stale_finding(
        of, *group, *life, attachment.mlid,
        fmt::format("{} QP {} is attached with", of.analysis.points[attachment.point].name, attachment.qpn));
    finding.point = attachment.point;
    finding.qpn = attachment.qpn;
    finding.when = Interval{std::max(life->first_seen, attachment.when.from), attachment.when.to};
    finding.count = 1;
    finding.evidence.insert(finding.evidence.begin(),
                            {attachment.at, fmt::format("the attach, with MLID {:#06x}", attachment.mlid)});
    of.report(std::move(finding));
  }
}

void diagnose_shared_mlids(const FabricCase& of) {
  struct User {
    const FabricGroup* group;
    const GroupLife* life;
  };
  absl::flat_hash_map<uint16_t, std::vector<User>> users;
  for (const FabricGroup& group : of.fabric.groups) {
    for (const GroupLife& life : group.lives) {
      if (life.has(mad::component::kMlid) && !life.ended_unseen)
        users[life.record.mlid].push_back({&group, &life});
    }
  }
  std::map<uint16_t, std::vector<User>> shared;
  for (auto& [mlid, on_it] : users) {
    std::ranges::stable_sort(on_it, {}, [](const User& user) { return user.life->first_seen; });
    const User* longest = nullptr;
    for (const User& user : on_it) {
      // A group that only the SM's own port held may have gone unseen.
      const auto unseen = [&](const MemberPeriod& period) {
        return period.gid.guid() == of.fabric.unseen_joiner;
      };
      if (longest != nullptr && !user.life->creator.empty() && !longest->group->periods.empty() &&
          std::ranges::all_of(longest->group->periods, unseen))
        longest = nullptr;
      if (longest != nullptr && longest->life->when.to >= user.life->first_seen &&
          longest->life->when.overlaps(user.life->when)) {
        if (!shared.contains(mlid)) shared[mlid].push_back(*longest);
        shared[mlid].push_back(user);
      }
      if (longest == nullptr || user.life->when.to > longest->life->when.to) longest = &user;
    }
  }
  for (const auto& [mlid, sharing] : shared) {
    if (std::ranges::none_of(sharing, [&](const User& user) { return of.chosen(*user.group); })) continue;
    const bool intended =
        std::ranges::all_of(sharing, [](const User& user) { return is_solicited_node(user.group->mgid); });
    Finding finding{.code = kMlidShared,
                    .severity = intended ? Severity::info : Severity::warning,
                    .confidence = intended || sharing.back().life->all_members_known ? Confidence::proven
                                                                                     : Confidence::likely,
                    .fix = intended ? "nothing: `consolidate_ipv6_snm_req` does this to save MLIDs"
                                    : "give busy groups an MLID of their own; look for a full pool, or MLID "
                                      "sharing in the SM's settings",
                    .count = sharing.size()};
    finding.when = Interval{sharing[1].life->first_seen, sharing.back().life->when.to};
    if (!intended) finding.fault = std::to_string(mlid);
    std::vector<Gid> groups;
    for (const User& user : sharing) {
      groups.push_back(user.group->mgid);
      if (finding.evidence.size() < 3)
        finding.evidence.push_back(
            {user.life->at, fmt::format("{} has MLID {:#06x}", group_text(user.group->mgid), mlid)});
    }
    finding.summary = fmt::format(
        "{} share MLID {:#06x}{}", name_groups(std::move(groups), finding), mlid,
        intended ? ", all IPv6 solicited-node groups" : ", so each one's packets go to the members of all");
    of.report(std::move(finding));
  }
}

}  // namespace mcscope::analyzer
