// sl-mismatch: a group, its packets and its partition's unicast paths do not share one SL.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/fabric.hpp"
#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "analyzer/domains/qos/kinds.hpp"
#include "analyzer/domains/qos/state/service_levels.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The groups of a partition that unicast does not agree with.
struct Disagreement {
  uint8_t group_sl = 0;
  uint8_t path_sl = 0;
  const PartitionLevels::Groups* groups = nullptr;  // null where only partitions.conf tells
  bool is_broadcast = true;
};

std::optional<Disagreement> disagreement_in(const PartitionLevels& partition) {
  std::vector<uint8_t> path_sls;
  for (const auto& [sl, at] : partition.paths) path_sls.push_back(sl);
  if (path_sls.empty() && partition.rule != nullptr) path_sls.push_back(partition.rule->sl.value_or(0));
  if (path_sls.empty()) return std::nullopt;
  const auto differs = [&](uint8_t sl) { return std::ranges::count(path_sls, sl) == 0; };

  std::optional<Disagreement> found;
  for (const auto& [sl, groups] : partition.groups) {
    const bool broadcast = is_broadcast(groups.mgids.front());
    if (differs(sl) && (!found || broadcast)) found = {sl, path_sls.back(), &groups, broadcast};
  }
  const PartitionLine* line = partition.definition;
  if (partition.groups.empty() && line != nullptr && line->ipoib && differs(line->sl.value_or(0))) {
    found = {line->sl.value_or(0), path_sls.back()};
  }
  return found;
}

void cite_configuration(const PartitionLevels& partition, const Disagreement& found, Finding& finding) {
  if (const PartitionLine* line = partition.definition; line != nullptr && found.is_broadcast) {
    const uint8_t sl = line->sl.value_or(0);
    cite(finding, {line->at, fmt::format("gives its IPoIB groups SL {}{}: {}", sl,
                                         line->sl ? "" : " by default", line->text)});
    if (sl != found.group_sl)
      finding.details.emplace_back(
          "the groups do not have that SL: they are older than that line, or the SM reads another file");
  }
  if (const PolicyRule* rule = partition.rule) {
    cite(finding, {rule->at, fmt::format("gives its paths SL {}: {}", rule->sl.value_or(0), rule->text)});
    if (rule->sl != found.path_sl)
      finding.details.emplace_back(
          "the paths do not have that SL: another rule matched, or the SM does not use this policy");
  }
}

// A finer rule for the paths, or one group that its creator set apart, may well be meant.
bool defeats_policy(const PartitionLevels& partition, const Disagreement& found) {
  if (partition.paths.size() > 1) return false;
  const PolicyRule* rule = partition.rule;
  if (rule != nullptr && rule->sl == found.path_sl && rule->names(partition.pkey))
    return found.is_broadcast || found.group_sl == 0;
  // Without a policy OpenSM gives paths the broadcast group's SL, so another one shows that there is a
  // policy.
  return found.is_broadcast && found.path_sl != 0;
}

Finding partition_finding(const PartitionLevels& partition, const Disagreement& found, const LaneMap& lanes) {
  const uint16_t pkey = partition.pkey | 0x8000;
  Finding finding{
      .code = kSlMismatch,
      .severity = defeats_policy(partition, found) ? Severity::warning : Severity::info,
      .confidence =
          found.groups != nullptr && !partition.paths.empty() ? Confidence::proven : Confidence::likely,
      .summary = fmt::format("in partition {:#06x} multicast uses {}, while unicast uses {}", pkey,
                             level_text(found.group_sl, lanes), level_text(found.path_sl, lanes))};
  finding.fix =
      found.is_broadcast
          ? fmt::format(
                "set sl={} on partition {:#x} in partitions.conf, restart the SM and let the members join "
                "again; or give the paths SL {} in the QoS policy",
                found.path_sl, partition.pkey, found.group_sl)
          : fmt::format("create the group with SL {}, or give it an mgid= line with sl={} in partitions.conf",
                        found.path_sl, found.path_sl);
  finding.details.emplace_back(
      "multicast takes the SL of its group, which the QoS policy does not set; unicast takes its "
      "PathRecord's");
  finding.details.emplace_back(
      "a policy rule for a P_Key applies to every protocol that asks for paths in that partition, not only "
      "to IPoIB");
  if (found.groups != nullptr) {
    const std::vector<Gid>& mgids = found.groups->mgids;
    finding.mgid = mgids.front();
    finding.count = mgids.size();
    cite(finding,
         {found.groups->at, fmt::format("group {} has SL {}", mgids.front().text(), found.group_sl)});
    std::vector<std::string> others;
    for (const Gid& mgid : std::span(mgids).subspan(1)) others.push_back(mgid.text());
    if (!others.empty())
      finding.details.push_back(fmt::format("SL {} is also that of {}", found.group_sl, listed(others)));
  }
  for (const auto& [sl, at] : partition.paths)
    cite(finding, {at, fmt::format("a unicast PathRecord has SL {}", sl)});
  for (const auto& [sl, at] : partition.wire)
    cite(finding, {at, fmt::format("multicast is sent with SL {}", sl)});
  cite_configuration(partition, found, finding);
  if (lanes[found.group_sl].size() == 1 && lanes[found.group_sl] == lanes[found.path_sl]) {
    finding.details.emplace_back("both SLs map to one VL, so today they are served alike");
  }
  return finding;
}

// A sender fills in its address handle itself, and may ignore the group's SL.
void check_senders(const Analysis& analysis, const LaneMap& lanes, Conclusions& out) {
  FlowFindings findings;
  for (const Flow flow : analysis.state<QosState>()->by_flow()) {
    const FlowPriority& entry = *std::ranges::max_element(flow, {}, &FlowPriority::at_sender);
    const std::optional<uint8_t> sl = entry.seen.marking.sl;
    const auto group =
        entry.stream && sl ? group_level(analysis, entry.destination, entry.seen.when.from) : std::nullopt;
    if (!group || group->first == sl) continue;
    Finding finding{
        .code = kSlMismatch,
        .severity = group->first != 0 ? Severity::warning : Severity::info,
        .confidence = Confidence::proven,
        .summary = fmt::format("{} is sent with {}, while the group has {}", flow_text(analysis, entry),
                               level_text(sl.value_or(0), lanes), level_text(group->first, lanes)),
        .fix = fmt::format("make the address handle with the SL from the join's answer, {}", group->first),
        .point = analysis.streams[entry.stream.value_or(0)].sender_point,
        .evidence = {{entry.seen.first, marking_text(entry)}}};
    cite(finding, {group->second, fmt::format("the group has SL {}", group->first)});
    cite(finding, entry.asked.evidence);
    findings.add(analysis, fmt::format("{} {} {}", entry.source.text(), sl.value_or(0), group->first), entry,
                 finding);
  }
  findings.move_to(out);
}

}  // namespace

void diagnose_service_levels(const Analysis& analysis, Conclusions& out) {
  const LaneMap lanes = lane_map(analysis);
  for (const PartitionLevels& partition : partition_levels(analysis)) {
    if (const auto found = disagreement_in(partition))
      out.findings.push_back(partition_finding(partition, *found, lanes));
  }
  check_senders(analysis, lanes, out);
}

}  // namespace mcscope::analyzer
