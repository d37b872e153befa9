#include "analyzer/domains/host/findings/diagnoses.hpp"

namespace mcscope::analyzer::host {

// One program's mistake is one fault, on however many hosts it runs.
Finding finding_about(const QpState& qp, Code code) {
  return {
      .code = code, .confidence = Confidence::proven, .point = qp.point, .qpn = qp.qpn, .fault = qp.process};
}

Finding finding_about(const Analysis& analysis, const Tally& sum, Code code, Confidence confidence) {
  Finding finding = finding_from(analysis, sum, code, confidence);
  finding.fault = analysis.places[sum.place].process;
  return finding;
}

Conclusions diagnose(const Analysis& analysis, const HostState& state) {
  Conclusions out;
  for (Diagnosis* diagnosis :
       {diagnose_blocked, diagnose_limited_members, diagnose_refused_attaches, diagnose_failed_joins,
        diagnose_empty_queues, diagnose_failed_receives, diagnose_oversize, diagnose_copies,
        diagnose_counters, ask_about_unseen, state_coverage, state_tap_failures})
    diagnosis(analysis, state, out);
  return out;
}

}  // namespace mcscope::analyzer::host
