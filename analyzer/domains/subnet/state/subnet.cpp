#include "analyzer/domains/subnet/state/subnet.hpp"

#include <fmt/core.h>

#include "analyzer/core/kinds.hpp"
#include "analyzer/domains/subnet/state/each_group.hpp"
#include "analyzer/domains/subnet/state/member_history.hpp"
#include "analyzer/domains/subnet/state/route_checks.hpp"
#include "base/text.hpp"
#include "wire/events/fabric.hpp"
#include "wire/events/host.hpp"
#include "wire/events/program.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::analyzer {

namespace mad = wire::mad;

namespace {

// Empty for a part without which groups and routes can still be checked.
std::string_view needed_part(wire::SnapshotPart part) {
  switch (part) {
    case wire::SnapshotPart::topology: return "topology";
    case wire::SnapshotPart::groups: return "groups";
    case wire::SnapshotPart::members: return "members";
    case wire::SnapshotPart::multicast_tables: return "multicast tables";
    default: return {};
  }
}

void widen(Interval& interval, Time time) { interval = interval.with({time, time}); }

void mark_namesakes(std::vector<FabricNode>& nodes) {
  absl::flat_hash_map<std::string, FabricNode*> first_by_description;
  for (FabricNode& node : nodes) {
    if (node.description.empty() || node.guid == 0) continue;
    FabricNode& first = *first_by_description.try_emplace(node.description, &node).first->second;
    if (first.guid != node.guid) first.has_namesake = node.has_namesake = true;
  }
}

void judge_refusals(SubnetState& fabric) {
  for (TransactionId id = 0; id < fabric.transactions.size(); ++id) {
    Transaction& transaction = fabric.transactions[id];
    const bool rejected = transaction.join.result == Join::Result::rejected;
    if (!rejected && transaction.sm_status.value_or(0) == 0) continue;
    const Refusal& refusal = fabric.refusals[id] = judge_refusal(fabric, id);
    if (rejected) transaction.join.cause = refusal.cause;
  }
}

// A port that stops at a limit of its own is no witness that the pool is full. True if there was one.
bool discount_limited_ports(SubnetState& fabric) {
  const size_t before = fabric.starved_ports.size();
  for (const auto& [id, refusal] : fabric.refusals) {
    if (refusal.code != kPortGroupLimit) continue;
    const uint64_t guid = fabric.transactions[id].join.gid.guid();
    fabric.starved_ports.erase(guid);
    fabric.starved_without_groups.erase(guid);
  }
  return fabric.starved_ports.size() < before;
}

}  // namespace

Subnet::Subnet(Watched watched)
    : watched_(std::move(watched)),
      member_table_(*fabric_, [this](Time time) { return sm_in_view(time); }),
      topology_(*fabric_, member_table_),
      exchanges_(*fabric_, member_table_, topology_) {}

bool Subnet::sm_in_view(Time time) const {
  return std::ranges::any_of(fabric_->points, [&](const auto& entry) {
    const auto& [id, point] = entry;
    // Another point's clock may be a little ahead.
    const Time until = std::max(point.when.to, time - kSecond / 10);
    return point.at_sm && watched_(id, {point.when.from, until});
  });
}

void Subnet::read(FabricFacts facts, InputId input) {
  topology_.read_nodes(facts, input);
  for (const auto& member : facts.members) {
    if (!member.description.empty()) fabric_->names[member.port_gid.guid()] = printable(member.description);
  }
  for (const auto& line : facts.log) {
    if (!line.description.empty()) fabric_->names[line.port_guid] = printable(line.description);
    fabric_->log.push_back(
        {{input, line.line}, line.error, printable(line.message), line.mgid, line.port_guid});
  }
  for (const auto& line : facts.kernel_log) {
    KernelLogged& logged = fabric_->kernel_log.emplace_back(KernelLogged{line, {input, line.line}});
    for (std::string* text : {&logged.host, &logged.netdev, &logged.message}) *text = printable(*text);
  }
  for (const auto& port : facts.waiting_ports)
    fabric_->waiting_ports.push_back({{input, port.line}, printable(port.name)});
  texts_.emplace_back(std::move(facts), input);
}

void Subnet::observe(const Observation& seen) {
  if (seen.event != nullptr) observe_event(seen);
  if (seen.packet.kind != wire::Kind::mad) return;
  const auto header = mad::Header::parse(seen.packet.payload);
  const bool counters = header && header->management_class == mad::kPerformanceClass;
  if (!header || (!header->is_smp() && header->management_class != mad::kSaClass && !counters)) return;
  widen(fabric_->when, seen.time);
  widen(fabric_->points[seen.point].when, seen.time);
  if (header->management_class == mad::kSaClass) {
    sm_presence_.observe_sa(seen, *header);
    return exchanges_.observe(seen, *header);
  }
  if (!counters) sm_presence_.observe_smp(seen, *header);
  counters ? topology_.observe_counters(seen, *header) : topology_.observe_smp(seen, *header);
}

void Subnet::attach(const Observation& seen, uint32_t qpn, const Gid& mgid, uint16_t mlid, bool attaching) {
  auto& attachments = fabric_->attachments;
  const std::tuple key{seen.point, qpn, mgid};
  if (const auto open = attached_.find(key); open != attached_.end()) {
    if (attaching && attachments[open->second].mlid == mlid) return;
    attachments[open->second].when.to = seen.time;
    attached_.erase(open);
  }
  if (!attaching || !mad::is_mlid(mlid)) return;
  attached_[key] = attachments.size();
  attachments.push_back({seen.point, qpn, mgid, mlid, {seen.time, kForever}, seen.at});
}

void Subnet::observe_event(const Observation& seen) {
  const wire::Event& event = *seen.event;
  const Stamp now{seen.time, seen.at};
  if (const auto timeout = event.as<wire::MadTimeout>()) {
    const bool membership = timeout->method == mad::method::kSet || timeout->method == mad::method::kDelete;
    if (timeout->management_class == mad::kSaClass && membership)
      exchanges_.timed_out(seen, timeout->transaction);
  } else if (const auto member = event.as<wire::DeducedMember>()) {
    member_table_.listed_member(member->mgid, member->port, member->join_state, seen.time, now);
  } else if (const auto hidden = event.as<wire::HiddenPartition>()) {
    if (hidden_partitions_.insert(hidden->pkey).second) {
      fabric_->unread.push_back(
          {fmt::format("the SA hid partition {:#06x}'s groups from the snapshot", hidden->pkey),
           "take a snapshot from a port in that partition"});
    }
  } else if (const auto listed = event.as<wire::SnapshotListed>()) {
    const Time asked = seen.time - std::clamp<Duration>(listed->age, 0, kForever / 2);
    if (!listed->complete && !needed_part(listed->part).empty()) {
      fabric_->unread.push_back({fmt::format("the snapshot lacks part of the {}: {}",
                                             needed_part(listed->part), printable(listed->reason)),
                                 "take it again, with the fabric's SM_Key and M_Key if it has any"});
    } else if (listed->part == wire::SnapshotPart::multicast_tables) {
      fabric_->has_snapshot = true;
    } else if (listed->part == wire::SnapshotPart::groups) {
      groups_asked_ = asked;
      member_table_.groups_listed([&](uint16_t pkey) { return !hidden_partitions_.contains(pkey); }, asked,
                                  now);
    } else if (listed->part == wire::SnapshotPart::members) {
      for (GroupId id = 0; id < fabric_->groups.size(); ++id) {
        member_table_.members_listed(id, std::min(asked, groups_asked_), now);
      }
    }
  } else if (const auto probed = event.as<wire::QpAttach>()) {
    if (probed->error == 0) attach(seen, probed->qpn, probed->mgid, probed->mlid, probed->attach);
  } else if (const auto called = event.as<wire::ProgramAttach>()) {
    if (called->error == 0) attach(seen, called->qpn, called->mgid, called->mlid, !called->detach);
  } else if (const auto start = event.as<wire::CaptureStart>()) {
    if (start->vantage == wire::Vantage::program) exchanges_.note_program(seen.recording);
    if (start->vantage == wire::Vantage::snapshot) fabric_->snapshot_given = true;
  } else {
    if (const auto port = event.as<wire::RdmaPort>()) sm_presence_.observe_port(seen, *port);
    topology_.observe_host(seen);
  }
}

void Subnet::read_groups(const FabricFacts& facts, InputId input) {
  for (const auto& group : facts.groups) {
    member_table_.group_in_text(group.record, group.given, group.well_known, {input, group.line});
  }
  // IPoIB's own list does not say whether the SA refused or was silent.
  std::vector<std::string> waiting;
  for (const auto& join : facts.ipoib_joins) {
    if (!join.complete && !join.send_only) waiting.push_back(group_text(join.mgid));
  }
  if (waiting.empty()) return;
  fabric_->unread.push_back({fmt::format("IPoIB has not completed its join of {}", listed(waiting)),
                             "add opensm.log, or record that host's MADs while it tries again"});
}

void Subnet::name_points(const std::vector<Point>& points) {
  for (PointId id = 0; id < points.size(); ++id) {
    const std::vector<Gid>& addresses = points[id].addresses;
    auto gid =
        std::ranges::find_if(addresses, [&](const Gid& one) { return fabric_->port_of(one).has_value(); });
    if (gid == addresses.end()) gid = std::ranges::find(addresses, fabric_->subnet_prefix, &Gid::prefix);
    if (gid != addresses.end()) fabric_->gid_by_point[id] = *gid;
  }
}

void Subnet::finish() {
  fabric_->discovered_by_sm = !fabric_->sm_starts.empty();
  exchanges_.finish([&](PointId point, const Interval& when) {
    return when.to <= fabric_->points[point].when.to && watched_(point, when);
  });
  topology_.finish_tables();
  for (const auto& [facts, input] : texts_) read_groups(facts, input);
  for (const auto& [facts, input] : texts_) {
    for (const auto& member : facts.members) {
      member_table_.member_in_text(member.mgid, member.port_gid, member.join_state, {input, member.line});
    }
    topology_.read_tables(facts, input);
  }
  texts_.clear();
  mark_namesakes(fabric_->nodes);

  sm_presence_.finish();
  judge_refusals(*fabric_);
  if (discount_limited_ports(*fabric_)) judge_refusals(*fabric_);
  fabric_->outages = from_each_group<Outage>(*fabric_, [&](GroupId id, std::vector<Outage>& outages) {
    for (MemberHistory& history : member_histories(*fabric_, id, Histories::troubled))
      std::ranges::move(history.outages, std::back_inserter(outages));
  });
  fabric_->routes = check_routes(*fabric_);
}

}  // namespace mcscope::analyzer
