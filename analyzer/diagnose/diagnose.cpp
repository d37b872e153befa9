#include "analyzer/diagnose/diagnose.hpp"

#include <algorithm>
#include <array>

#include "analyzer/diagnose/verdict.hpp"

namespace mcscope::analyzer {

const std::vector<Explanation>& explanations() {
  static const std::vector<Explanation> all = [] {
    std::vector<Explanation> list;
    for (const auto stage : {capture_explanations, wire_explanations, fabric_explanations, host_explanations,
                             socket_explanations, qos_explanations}) {
      for (const Explanation& explanation : stage()) list.push_back(explanation);
    }
    constexpr std::array<std::string_view, 7> kStages = {"Capture", "Wire",     "Join", "Route",
                                                         "Host",    "Priority", "Speed"};
    const auto rank = [&](const Explanation& explanation) {
      return std::find(kStages.begin(), kStages.end(), explanation.stage);
    };
    std::stable_sort(list.begin(), list.end(),
                     [&](const Explanation& a, const Explanation& b) { return rank(a) < rank(b); });
    return list;
  }();
  return all;
}

const Explanation* explanation_of(std::string_view code) {
  const std::vector<Explanation>& all = explanations();
  const auto found = std::find_if(all.begin(), all.end(),
                                  [&](const Explanation& explanation) { return explanation.code == code; });
  return found == all.end() ? nullptr : &*found;
}

void diagnose(Analysis& analysis) {
  std::stable_sort(analysis.groups.begin(), analysis.groups.end(),
                   [](const Group& a, const Group& b) { return a.mgid < b.mgid; });
  std::stable_sort(analysis.timeline.begin(), analysis.timeline.end(),
                   [](const Moment& a, const Moment& b) { return a.time < b.time; });

  Conclusions out{.open_questions = std::move(analysis.open_questions)};
  for (const auto stage :
       {diagnose_capture, diagnose_wire, diagnose_fabric, diagnose_host, diagnose_socket, diagnose_qos})
    stage(analysis, out);
  std::stable_sort(out.findings.begin(), out.findings.end(),
                   [](const Finding& a, const Finding& b) { return a.severity > b.severity; });
  analysis.findings = std::move(out.findings);
  analysis.open_questions = std::move(out.open_questions);
  give_verdict(analysis);
}

}  // namespace mcscope::analyzer
