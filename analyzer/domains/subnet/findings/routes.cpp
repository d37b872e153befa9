// The switches' multicast tables against the members.
#include <fmt/core.h>

#include <set>

#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr std::string_view kRewrite =
    "make the SM write its tables again (`kill -HUP` OpenSM), and look in its log for failed "
    "MulticastForwardingTable writes";

// Of an entry as it was seen at `time`; nothing for text.
std::optional<Interval> when_seen(const FabricCase& of, PortRef port, uint16_t mlid, Time time) {
  const MulticastTable& table = of.fabric.nodes[port.node].table;
  const auto* block = table.block_of(mlid, port.number);
  if (block == nullptr) return std::nullopt;
  const Time last = std::min(time, block->last_seen);
  const auto row = table.rows.find(mlid);
  const auto* change = row != table.rows.end() ? row->second.at(time) : nullptr;
  return Interval{change != nullptr && change->time != kAlways ? std::min(change->time, last) : last, last};
}

Finding loop_finding(const FabricCase& of, uint16_t mlid, const std::vector<PortRef>& cycle, Time time,
                     const FabricGroup* group) {
  Finding finding{.code = kRouteLoop,
                  .severity = group != nullptr ? Severity::error : Severity::warning,
                  .confidence = Confidence::proven,
                  .fix = std::string(kRewrite),
                  .count = 1};
  std::string way;
  for (const PortRef port : cycle) {
    way += of.fabric.port_name(port) + " > ";
    if (finding.evidence.size() == 8) continue;
    finding.evidence.push_back(
        {of.fabric.nodes[port.node].table.source(mlid, port.number, time),
         fmt::format("{}'s entry for MLID {:#06x}", of.fabric.node_name(port.node), mlid)});
  }
  finding.summary = fmt::format("the tables for MLID {:#06x}{} hold a loop: {}{}", mlid,
                                group != nullptr ? ", " + group_text(group->mgid) + "," : "", way,
                                of.fabric.node_name(cycle.front().node));
  finding.when = when_seen(of, cycle.front(), mlid, time);
  // The same cables make one fault, however many MLIDs take them.
  std::set<PortRef> ends;
  for (const PortRef port : cycle) ends.insert(std::min(port, of.fabric.port(port)->peer.value_or(port)));
  for (const PortRef port : ends) finding.fault += fmt::format("{}/{} ", port.node, port.number);
  if (group == nullptr) return finding;
  finding.mgid = group->mgid;
  of.costs.charge(finding, [&](const Cost& cost) { return cost.group == group; });
  return finding;
}

// A switch that has no entry at all is one fault, whichever of its ports are wanted.
Location location_of(const FabricCase& of, const RouteGap& gap, uint16_t mlid, Time time) {
  const bool has_entry = of.fabric.nodes[gap.lacking.node].table.ports(mlid, time).any();
  return {of.fabric.node_name(gap.lacking.node),
          gap.exact && has_entry ? std::optional<uint32_t>(gap.lacking.number) : std::nullopt};
}

// One for each place where the tree is broken, but for those in `reported`.
void report_gaps(const FabricCase& of, const CheckedRoute& route,
                 std::set<std::pair<GroupId, PortRef>>& reported) {
  const FabricGroup& group = of.fabric.groups[route.group];
  std::map<PortRef, std::vector<const RouteGap*>> by_place;
  std::optional<PortRef> vague;
  for (const RouteGap& gap : route.check.gaps) {
    if (!gap.exact && !vague) vague = gap.lacking;
    by_place[gap.exact ? gap.lacking : vague.value_or(gap.lacking)].push_back(&gap);
  }
  for (const auto& [place, gaps] : by_place) {
    if (!reported.insert({route.group, place}).second) continue;
    const RouteGap& gap = *gaps.front();
    std::vector<std::string> members;
    members.reserve(gaps.size());
    for (const RouteGap* one : gaps) members.push_back(of.fabric.name_of(one->member));
    // Members and tables in different texts may be of different moments.
    const bool pasted = !of.analysis.inputs[gap.at.input].text_format.empty();
    Finding finding = of.about(kRouteMissing, Severity::error,
                               pasted ? Confidence::likely : Confidence::proven, gap.member);
    finding.summary =
        fmt::format("{} cannot reach {}: {}", group_text(group.mgid), listed(members), gap.text);
    finding.fix = kRewrite;
    finding.mgid = group.mgid;
    finding.count = gaps.size();
    finding.evidence.push_back({gap.at, gap.text});
    for (const MemberPeriod* member : group.members_at(route.time)) {
      if (member->gid == gap.member)
        finding.evidence.push_back({member->began_at, members.front() + " is a member"});
    }
    finding.when = when_seen(of, gap.lacking, route.mlid, route.time);
    finding.where = location_of(of, gap, route.mlid, route.time);
    // From one sender's side, a broken switch may show at another of its ports than from the members'.
    of.costs.charge(finding, [&](const Cost& cost) {
      if (cost.group != &group || !cost.gap) return false;
      const PortRef seen = cost.gap->lacking;
      return seen == gap.lacking || (!by_place.contains(seen) && (!finding.where->port || !cost.gap->exact) &&
                                     (seen.node == gap.lacking.node || !gap.exact || !cost.gap->exact));
    });
    of.report(std::move(finding));
  }
}

// Tables that were wrong while packets were sent, and right whenever else they were checked.
void report_passing_faults(const FabricCase& of) {
  for (const Cost* first : of.costs.open(kRouteMissing)) {
    if (first->taken || !first->gap) continue;
    const RouteGap& gap = *first->gap;
    const auto same = [&](const Cost& cost) {
      return cost.group == first->group && cost.gap && cost.gap->lacking == gap.lacking;
    };
    Finding finding = of.about(kRouteMissing, Severity::error, Confidence::likely, gap.member);
    finding.summary =
        fmt::format("for a time, {} did not reach {} as it should: {}", group_text(first->group->mgid),
                    of.analysis.point_of(first->sum.place).name, gap.text);
    finding.fix = "look in the SM's log for failed table writes or links that changed at that time";
    finding.mgid = first->group->mgid;
    finding.evidence = {{gap.at, "the switch's entry at that time"}};
    const GroupLife* life = first->group->life_at(first->sum.when.from);
    finding.where = location_of(of, gap, life != nullptr ? life->record.mlid : 0, first->sum.when.from);
    of.costs.charge(finding, same);
    of.report(std::move(finding));
  }
  for (const Cost* first : of.costs.open(kRouteLoop)) {
    const Time time = first->sum.when.from;
    const GroupLife* life = first->group != nullptr ? first->group->life_at(time) : nullptr;
    if (first->taken || life == nullptr) continue;
    const auto cycle = check_route(of.fabric, life->record.mlid, first->group->members_at(time), time).cycle;
    if (!cycle.empty()) of.report(loop_finding(of, life->record.mlid, cycle, time, first->group));
  }
}

// Entries of MLIDs whose members are unknown can still be checked for loops.
void report_other_loops(const FabricCase& of, const absl::flat_hash_set<uint16_t>& checked) {
  std::map<uint16_t, std::vector<NodeId>> switches;
  for (NodeId node = 0; node < of.fabric.nodes.size(); ++node) {
    for (const auto& [mlid, row] : of.fabric.nodes[node].table.rows) {
      if (!checked.contains(mlid) && row.changes.back().value.count() > 1) switches[mlid].push_back(node);
    }
  }
  for (const auto& [mlid, nodes] : switches) {
    if (!of.analysis.options.groups.admits({}, mlid)) continue;
    std::set<NodeId> walked;
    for (const NodeId node : nodes) {
      if (walked.contains(node)) continue;
      const Walk walk = walk_route(of.fabric, mlid, {node, 0xff}, kForever);
      for (const Walk::Hop& hop : walk.hops) walked.insert(hop.in.node);
      if (walk.second_entries.empty()) continue;
      of.report(loop_finding(of, mlid, route_cycle(of.fabric, walk), kForever, nullptr));
      break;
    }
  }
}

std::string entry_text(const FabricCase& of, const ListedEntry& entry) {
  std::vector<std::string> ports;
  for (size_t port = 0; port < entry.ports.size(); ++port) {
    if (entry.ports[port]) ports.push_back(std::to_string(port));
  }
  return fmt::format("{} in {} (line {})",
                     ports.empty() ? "no port" : (ports.size() == 1 ? "port " : "ports ") + listed(ports, 12),
                     printable(of.analysis.inputs[entry.at.input].path), entry.at.frame);
}

void ask_which_dump(const FabricCase& of) {
  absl::flat_hash_set<uint16_t> chosen;
  for (const CheckedRoute& route : of.fabric.routes) {
    if (of.chosen(of.fabric.groups[route.group])) chosen.insert(route.mlid);
  }
  std::vector<const Dispute*> disputes;
  for (const Dispute& dispute : of.fabric.disputes) {
    if (chosen.contains(dispute.mlid) || of.analysis.options.groups.admits({}, dispute.mlid))
      disputes.push_back(&dispute);
  }
  if (disputes.empty()) return;
  const Dispute& first = *disputes.front();
  of.out.open_questions.push_back(
      {fmt::format(
           "two dumps of {} differ, and text does not say when it was taken: MLID {:#06x} has {}, but {}{}",
           of.fabric.node_name(first.node), first.mlid, entry_text(of, first.entries[0]),
           entry_text(of, first.entries[1]),
           disputes.size() > 1
               ? "; so it is with " + counted(disputes.size() - 1, "more entry", "more entries")
               : ""),
       "analyse again with only the dump that was taken during the fault"});
}

// Only where tables were given to be checked: an SM's capture that starts late has few, and that is no gap.
void ask_for_the_rest(const FabricCase& of, const std::set<NodeId>& unknown, size_t unplaced) {
  const auto& nodes = of.fabric.nodes;
  const bool has_text =
      std::ranges::any_of(nodes, [](const FabricNode& node) { return !node.table.listings.empty(); });
  if (!has_text && !of.fabric.has_snapshot) return;
  if (of.fabric.routes.empty() && has_text) {
    of.out.open_questions.push_back(
        {"no group's members are known, so the tables were checked only for loops",
         "add opensm-sa.dump, `saquery --smkey KEY MCMR`, or a snapshot"});
  } else if (unplaced > 0) {
    of.out.open_questions.push_back(
        {fmt::format("the routes of {} were not checked, as it is unknown where their members are cabled",
                     counted(unplaced, "group")),
         "add the output of `ibnetdiscover`, or a snapshot"});
  } else if (!unknown.empty()) {
    std::vector<std::string> names;
    names.reserve(unknown.size());
    for (const NodeId node : unknown) {
      if (nodes[node].table.disputed.empty()) names.push_back(of.fabric.node_name(node));
    }
    if (names.empty()) return;
    of.out.open_questions.push_back(
        {fmt::format("routes were not followed through {}, whose tables or cables are not in the inputs",
                     listed(names)),
         "add the output of `dump_fts -M` and `ibnetdiscover`, or a snapshot"});
  }
}

}  // namespace

void diagnose_routes(const FabricCase& of) {
  absl::flat_hash_set<uint16_t> checked;
  absl::flat_hash_set<uint16_t> looping;
  std::set<NodeId> unknown;
  size_t unplaced = 0;
  std::set<std::pair<GroupId, PortRef>> reported;
  for (const CheckedRoute& route : of.fabric.routes) {
    const FabricGroup& group = of.fabric.groups[route.group];
    const RouteCheck& check = route.check;
    const bool at_end = route.time == kForever;
    const bool placed = check.followed || !check.unknown.empty();
    if (placed && at_end) checked.insert(route.mlid);
    if (!of.chosen(group)) continue;
    if (at_end) {
      unplaced += placed || route.members < 2 ? 0 : 1;
      unknown.insert(check.unknown.begin(), check.unknown.end());
    }
    report_gaps(of, route, reported);
    if (!check.cycle.empty() && looping.insert(route.mlid).second) {
      checked.insert(route.mlid);
      of.report(loop_finding(of, route.mlid, check.cycle, route.time, &group));
    }
  }
  report_passing_faults(of);
  report_other_loops(of, checked);
  ask_which_dump(of);
  ask_for_the_rest(of, unknown, unplaced);
}

}  // namespace mcscope::analyzer
