#include "analyzer/domains/subnet/findings/diagnoses.hpp"

#include "base/text.hpp"

namespace mcscope::analyzer {

void FabricCase::report(Finding finding) const {
  if (finding.when) {
    // Text has no time.
    const Interval recorded = analysis.when;
    const bool timed = recorded.to > recorded.from && finding.when->to != kAlways;
    const auto within = [&](Time time) {
      return std::clamp(time, recorded.from, std::max(recorded.from, recorded.to));
    };
    finding.when =
        timed ? std::optional(Interval{within(finding.when->from), within(finding.when->to)}) : std::nullopt;
  }
  out.findings.push_back(std::move(finding));
}

std::string name_groups(std::vector<Gid> groups, Finding& finding) {
  constexpr size_t kMostNamed = 4;
  std::ranges::sort(groups);
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  if (groups.empty()) return "a group";
  if (groups.size() == 1) return group_text(*(finding.mgid = groups.front()));
  std::vector<std::string> names(groups.size());
  for (size_t index = 0; index < std::min(groups.size(), kMostNamed + 1); ++index)
    names[index] = group_text(groups[index]);
  finding.details.push_back("the groups: " + listed(names, kMostNamed));
  return counted(groups.size(), "group");
}

Conclusions diagnose_fabric(const Analysis& analysis, const FabricCauses& causes) {
  Conclusions out;
  Costs costs(analysis, causes);
  const FabricCase of{analysis, *analysis.state<SubnetState>(), causes, costs, out};
  for (const auto diagnosis :
       {diagnose_absent_sm, diagnose_refusals, diagnose_silence, diagnose_pool, diagnose_outages,
        diagnose_kernel_log, diagnose_send_only, diagnose_similar_groups, diagnose_stale_mlids,
        diagnose_shared_mlids, diagnose_routes, ask_about_data, ask_about_text, state_coverage}) {
    diagnosis(of);
  }
  costs.report_rest(out.findings);
  out.open_questions.insert(out.open_questions.end(), of.fabric.unread.begin(), of.fabric.unread.end());
  return out;
}

}  // namespace mcscope::analyzer
