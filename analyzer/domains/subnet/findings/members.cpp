// Ports that are not the members that they believe themselves to be.
#include <fmt/core.h>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace mad = wire::mad;
using End = MemberPeriod::End;

// What a port needs to notice a change and act on it.
constexpr Duration kReactionTime = kSecond / 2;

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
  const std::string then =
      rejoined     ? "joined again only " + duration_text(first.when.to - first.when.from) + " later"
      : watched_on ? "did not join again"
                   : "had not joined again when the recording ended, just after";
  finding.summary = fmt::format("{} lost {} when {}, and {}", of.fabric.name_of(first.gid),
                                name_groups(std::move(groups), finding), why, then);
  finding.fix =
      "join again on IBV_EVENT_CLIENT_REREGISTER, IBV_EVENT_PORT_ACTIVE or RDMA_CM_EVENT_MULTICAST_ERROR";
  finding.count = outages.size();
  finding.evidence = first.evidence;
  finding.when = first.when;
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
  return finding;
}

// What shows that a point listens to a group during a spell.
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

// One of several MGIDs that stand for one IP group.
struct Variant {
  Gid mgid;
  std::vector<Gid> senders;  // by packets, or by asking to send only
  Evidence sending;
  std::vector<const MemberPeriod*> receivers;
  bool has_packets = false;

  bool has(const Gid& port) const {
    const auto same = [&](const Gid& other) { return other.guid() == port.guid(); };
    return std::ranges::any_of(senders, same) || std::ranges::any_of(receivers, same, &MemberPeriod::gid);
  }
};

Variant variant_of(const FabricCase& of, const Gid& mgid) {
  Variant variant{.mgid = mgid};
  const auto sends = [&](const Gid& port, FrameRef at, std::string_view note) {
    if (variant.senders.empty()) variant.sending = {at, std::string(note)};
    variant.senders.push_back(port);
  };
  for (const Stream& stream : of.analysis.streams) {
    if (stream.mgid != mgid || stream.runs.empty()) continue;
    variant.has_packets = true;
    sends(sender_port_of(of.fabric, stream).value_or(stream.source), stream.runs.front().first,
          "a packet to one MGID");
  }
  const FabricGroup* group = of.fabric.group(mgid);
  if (group == nullptr) return variant;
  for (const TransactionId id : of.fabric.transactions_of[of.fabric.id_of(*group)]) {
    const Transaction& transaction = of.fabric.transactions[id];
    if (transaction.join.leave || (transaction.request.join_state & mad::join_state::kReceives) != 0)
      continue;
    sends(transaction.join.gid, transaction.join.request, "asks to send to one MGID");
  }
  for (const MemberPeriod& period : group->periods) {
    if (period.receives()) {
      variant.receivers.push_back(&period);
    } else {
      sends(period.gid, period.began_at, "a send-only member of one MGID");
    }
  }
  return variant;
}

std::string difference_text(const Gid& sent, const Gid& joined) {
  std::vector<std::string> parts;
  if (pkey_of(sent) != pkey_of(joined)) {
    parts.push_back(fmt::format("P_Key ({:#06x} against {:#06x})", pkey_of(sent).value_or(0),
                                pkey_of(joined).value_or(0)));
  }
  if (sent.bytes[3] != joined.bytes[3])
    parts.push_back(fmt::format("signature ({} against {})", group_kind(sent), group_kind(joined)));
  if (((sent.bytes[1] ^ joined.bytes[1]) & 0x0f) != 0)
    parts.push_back(fmt::format("scope ({} against {})", sent.bytes[1] & 0x0f, joined.bytes[1] & 0x0f));
  if (((sent.bytes[1] ^ joined.bytes[1]) & 0xf0) != 0) parts.emplace_back("flags");
  return listed(parts);
}

std::optional<Finding> compare_variants(const FabricCase& of, const Variant& sent, const Variant& joined) {
  if (!joined.senders.empty() || joined.receivers.empty()) return std::nullopt;
  // Two ports that are each alone in their group: either may be the sender.
  const bool both_alone = sent.senders.empty() && sent.receivers.size() == 1 &&
                          joined.receivers.size() == 1 && sent.mgid < joined.mgid;
  if (sent.senders.empty() && !both_alone) return std::nullopt;
  const Gid sender = both_alone ? sent.receivers.front()->gid : sent.senders.front();
  if (joined.has(sender)) return std::nullopt;
  const bool unheard = std::ranges::all_of(
      sent.receivers, [&](const MemberPeriod* period) { return period->gid.guid() == sender.guid(); });
  for (const MemberPeriod* receiver : joined.receivers) {
    const auto point = of.analysis.owner_of(receiver->gid);
    const bool seen_silent = sent.has_packets && point && !of.analysis.places[*point].watched.empty();
    if (sent.has(receiver->gid) || (!unheard && !seen_silent)) continue;
    Finding finding = of.about(kSimilarGroup, Severity::warning,
                               both_alone ? Confidence::possible : Confidence::likely, receiver->gid);
    finding.summary = fmt::format("{} listens to {}, but {} {} {}, which differs only in {}",
                                  of.fabric.name_of(receiver->gid), group_text(joined.mgid),
                                  of.fabric.name_of(sender), both_alone ? "is alone in" : "sends to",
                                  group_text(sent.mgid), difference_text(sent.mgid, joined.mgid));
    finding.fix =
        "use one partition and scope on both sides; to reach IPoIB sockets from rdma_cm, use RDMA_PS_IPOIB";
    finding.mgid = joined.mgid;
    finding.count = joined.receivers.size();
    finding.evidence = {
        both_alone ? Evidence{sent.receivers.front()->began_at, "joins one MGID"} : sent.sending,
        {receiver->began_at, "joins the other"}};
    return finding;
  }
  return std::nullopt;
}

}  // namespace

void diagnose_outages(const FabricCase& of) {
  // A port that joined again is reported only if it missed packets in between.
  absl::flat_hash_set<std::pair<PointId, Gid>> missed;
  for (const Tally& sum : tally(of.analysis, Outcome::missing, kMembershipLost)) {
    missed.insert({of.analysis.places[sum.place].point, sum.mgid});
  }
  std::map<std::pair<Gid, End>, std::vector<const Outage*>> lost;
  std::map<GroupId, std::vector<const Outage*>> deleted;
  std::map<std::pair<GroupId, Gid>, std::vector<const Outage*>> shared;
  for (const Outage& outage : of.fabric.outages) {
    const FabricGroup& group = of.fabric.groups[outage.group];
    if (!of.chosen(group)) continue;
    if (outage.code == kGroupDeleted) deleted[outage.group].push_back(&outage);
    if (outage.code == kSharedJoinLeft) shared[{outage.group, outage.gid}].push_back(&outage);
    if (outage.code != kMembershipLost) continue;
    const auto point = outage.rejoined && !missed.empty() ? of.analysis.owner_of(outage.gid) : std::nullopt;
    if (!outage.rejoined || (point && missed.contains({*point, group.mgid})))
      lost[{outage.gid, outage.why}].push_back(&outage);
  }
  for (const auto& [key, outages] : lost) of.out.findings.push_back(lost_memberships(of, outages));
  for (const auto& [group, outages] : deleted)
    of.out.findings.push_back(deleted_group(of, of.fabric.groups[group], outages));
  for (const auto& [key, outages] : shared)
    of.out.findings.push_back(shared_join(of, of.fabric.groups[key.first], outages));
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
      of.out.findings.push_back(std::move(finding));
    }
  }
}

void diagnose_similar_groups(const FabricCase& of) {
  constexpr size_t kMostVariants = 64;
  absl::flat_hash_map<Gid, std::vector<Gid>> spellings;
  const auto note = [&](const Gid& mgid) {
    if (mgid.bytes[0] != 0xff || is_link_control(mgid)) return;
    auto& alike = spellings[likeness_of(mgid)];
    if (alike.size() < kMostVariants && std::ranges::count(alike, mgid) == 0) alike.push_back(mgid);
  };
  for (const FabricGroup& group : of.fabric.groups) note(group.mgid);
  for (const Stream& stream : of.analysis.streams) note(stream.mgid);

  std::map<Gid, std::vector<Variant>> families;
  for (auto& [likeness, alike] : spellings) {
    if (alike.size() < 2) continue;
    std::ranges::sort(alike);
    for (const Gid& mgid : alike) families[likeness].push_back(variant_of(of, mgid));
  }
  const auto& filter = of.analysis.options.groups;
  for (const auto& [likeness, variants] : families) {
    for (const Variant& joined : variants) {
      for (const Variant& sent : variants) {
        const bool chosen = filter.admits(sent.mgid) || filter.admits(joined.mgid);
        auto finding = &sent != &joined && chosen ? compare_variants(of, sent, joined) : std::nullopt;
        if (!finding) continue;
        of.out.findings.push_back(std::move(*finding));
        break;
      }
    }
  }
}

}  // namespace mcscope::analyzer
