// Senders and receivers that mean one IP group, and are in different MGIDs.
#include <fmt/core.h>

#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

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

// Most captures of a socket's datagrams show only the IP group.
const Gid& mgid_of(const FabricCase& of, const Stream& stream) {
  const FabricGroup* group = of.causes.group_sent_to(stream);
  return group != nullptr ? group->mgid : stream.mgid;
}

// Whether the point would have shown the group's packets, had there been any.
bool would_show(const FabricCase& of, PointId point, const Gid& mgid) {
  const bool sees_verbs = of.analysis.points[point].backend != "pcap";
  return std::ranges::any_of(of.analysis.places, [&](const Place& place) {
    return place.point == point && !place.watched.empty() &&
           (place.kind == PlaceKind::wire ? sees_verbs || is_ipoib(mgid) : place.kind == PlaceKind::qp);
  });
}

Variant variant_of(const FabricCase& of, const Gid& mgid) {
  Variant variant{.mgid = mgid};
  const auto sends = [&](const Gid& port, FrameRef at, std::string_view note) {
    if (variant.senders.empty()) variant.sending = {at, std::string(note)};
    variant.senders.push_back(port);
  };
  for (const Stream& stream : of.analysis.streams) {
    if (mgid_of(of, stream) != mgid || stream.runs.empty()) continue;
    variant.has_packets = true;
    sends(sender_port_of(of.fabric, stream).value_or(stream.source), stream.runs.front().first,
          "a packet to one MGID");
  }
  const FabricGroup* group = of.fabric.group(mgid);
  if (group == nullptr) return variant;
  for (const TransactionId id : of.fabric.transactions_of[of.fabric.id_of(*group)]) {
    const Transaction& transaction = of.fabric.transactions[id];
    if (transaction.join.leave || (transaction.request.join_state & wire::mad::join_state::kReceives) != 0)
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
    // A full member may be a sender too, unless it is alone.
    const bool alone = std::ranges::all_of(
        joined.receivers, [&](const MemberPeriod* other) { return other->gid == receiver->gid; });
    const bool seen_silent = sent.has_packets && point && (alone || would_show(of, *point, joined.mgid));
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
    finding.when = receiver->when;
    finding.fault = joined.mgid.text();
    of.costs.charge(finding, [&](const Cost& cost) {
      return likeness_of(cost.group != nullptr ? cost.group->mgid : cost.sum.mgid) ==
                 likeness_of(joined.mgid) &&
             std::ranges::any_of(joined.receivers,
                                 [&](const MemberPeriod* one) { return cost.is_at(one->gid); });
    });
    return finding;
  }
  return std::nullopt;
}

}  // namespace

void diagnose_similar_groups(const FabricCase& of) {
  constexpr size_t kMostVariants = 64;
  absl::flat_hash_map<Gid, std::vector<Gid>> spellings;
  const auto note = [&](const Gid& mgid) {
    if (mgid.bytes[0] != 0xff || is_link_control(mgid)) return;
    auto& alike = spellings[likeness_of(mgid)];
    if (alike.size() < kMostVariants && std::ranges::count(alike, mgid) == 0) alike.push_back(mgid);
  };
  for (const FabricGroup& group : of.fabric.groups) note(group.mgid);
  for (const Stream& stream : of.analysis.streams) note(mgid_of(of, stream));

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
        of.report(std::move(*finding));
        break;
      }
    }
  }
}

}  // namespace mcscope::analyzer
