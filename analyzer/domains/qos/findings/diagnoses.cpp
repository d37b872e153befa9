#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {

std::string flow_text(const Analysis& analysis, const FlowPriority& flow) {
  if (!flow.stream)
    return fmt::format("unicast from {} to {}", flow.source.short_text(), flow.destination.short_text());
  const Stream& stream = analysis.streams[*flow.stream];
  return fmt::format("{} to {}", sender_text(stream), group_text(stream));
}

void cite(Finding& finding, const Evidence& evidence) {
  if (evidence.note.empty()) return;
  if (evidence.at.frame == 0) {
    finding.details.push_back(evidence.note);
  } else {
    finding.evidence.push_back(evidence);
  }
}

void FlowFindings::add(const Analysis& analysis, const std::string& key, const FlowPriority& flow,
                       Finding finding) {
  if (flow.stream) finding.mgid = flow.destination, finding.qpn = flow.qpn;
  finding.gid = flow.source;
  finding.count = flow.seen.packets;
  finding.when = flow.seen.when;
  const std::string full_key = fmt::format("{} {} {}", finding.code, name_of(finding.severity), key);
  const auto [entry, is_new] = merged_.try_emplace(full_key, Merged{finding, flow.flow});
  if (is_new) return;

  Merged& all = entry->second;
  all.finding.count += finding.count;
  all.finding.when = all.finding.when.value_or(flow.seen.when).with(flow.seen.when);
  if (all.finding.mgid != finding.mgid) all.finding.mgid.reset();
  if (all.finding.qpn != finding.qpn) all.finding.qpn.reset();
  if (std::exchange(all.last_flow, flow.flow) != flow.flow) all.others.push_back(flow_text(analysis, flow));
}

void FlowFindings::move_to(Conclusions& out) {
  for (auto& [key, all] : merged_) {
    if (!all.others.empty()) {
      const std::string how_many = counted(all.others.size(), "more flow");
      all.others.erase(std::unique(all.others.begin(), all.others.end()), all.others.end());
      all.finding.details.push_back(fmt::format("the same holds for {}: {}", how_many, listed(all.others)));
    }
    out.findings.push_back(std::move(all.finding));
  }
}

Conclusions diagnose_qos(const Analysis& analysis) {
  Conclusions out;
  for (const auto diagnosis :
       {diagnose_priority_class, diagnose_rewriting, diagnose_gid_changes, diagnose_service_levels,
        diagnose_pause_storms, diagnose_partitions, diagnose_speed}) {
    diagnosis(analysis, out);
  }
  return out;
}

}  // namespace mcscope::analyzer
