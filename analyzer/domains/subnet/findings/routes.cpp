// The switches' multicast tables at the end, against the members.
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

Finding loop_finding(const FabricCase& of, uint16_t mlid, const std::vector<PortRef>& cycle,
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
        {of.fabric.nodes[port.node].table.source(mlid, port.number, kForever),
         fmt::format("{}'s entry for MLID {:#06x}", of.fabric.node_name(port.node), mlid)});
  }
  finding.summary = fmt::format("the tables for MLID {:#06x}{} hold a loop: {}{}", mlid,
                                group != nullptr ? ", " + group_text(group->mgid) + "," : "", way,
                                of.fabric.node_name(cycle.front().node));
  if (group != nullptr) finding.mgid = group->mgid;
  return finding;
}

// One for each place where the tree is broken.
void report_gaps(const FabricCase& of, const FabricGroup& group, const RouteCheck& route) {
  std::map<PortRef, std::vector<const RouteGap*>> by_place;
  std::optional<PortRef> vague;
  for (const RouteGap& gap : route.gaps) {
    if (!gap.exact && !vague) vague = gap.lacking;
    by_place[gap.exact ? gap.lacking : vague.value_or(gap.lacking)].push_back(&gap);
  }
  for (const auto& [place, gaps] : by_place) {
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
    for (const MemberPeriod* member : group.members_at(kForever)) {
      if (member->gid == gap.member)
        finding.evidence.push_back({member->began_at, members.front() + " is a member"});
    }
    of.out.findings.push_back(std::move(finding));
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
      of.out.findings.push_back(loop_finding(of, mlid, route_cycle(of.fabric, walk), nullptr));
      break;
    }
  }
}

// Only where tables were given to be checked: an SM's capture that starts late has few, and that is no gap.
void ask_for_the_rest(const FabricCase& of, const std::set<NodeId>& unknown, size_t unplaced) {
  const auto& nodes = of.fabric.nodes;
  if (std::ranges::all_of(nodes, [](const FabricNode& node) { return node.table.listings.empty(); })) return;
  if (of.fabric.routes.empty()) {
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
    for (const NodeId node : unknown) names.push_back(of.fabric.node_name(node));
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
  for (const auto& [id, route] : of.fabric.routes) {
    const FabricGroup& group = of.fabric.groups[id];
    const uint16_t mlid = group.lives.back().record.mlid;
    const bool placed = route.followed || !route.unknown.empty();
    if (placed) checked.insert(mlid);
    if (!of.chosen(group)) continue;
    unplaced += placed || group.members_at(kForever).size() < 2 ? 0 : 1;
    unknown.insert(route.unknown.begin(), route.unknown.end());
    report_gaps(of, group, route);
    if (!route.cycle.empty() && looping.insert(mlid).second)
      of.out.findings.push_back(loop_finding(of, mlid, route.cycle, &group));
  }
  report_other_loops(of, checked);
  ask_for_the_rest(of, unknown, unplaced);
}

}  // namespace mcscope::analyzer
