#include "analyzer/domains/host/findings/diagnoses.hpp"

namespace mcscope::analyzer {

// One program's mistake is one fault, on however many hosts it runs.
Finding host::finding_about(const QpState& qp, Code code) {
  return {.code = code,
          .severity = Severity::error,
          .confidence = Confidence::proven,
          .point = qp.point,
          .qpn = qp.qpn,
          .fault = qp.process};
}

Finding host::finding_about(const Analysis& analysis, const Tally& sum, Code code, Confidence confidence) {
  Finding finding = finding_from(analysis, sum, code, confidence);
  finding.fault = analysis.places[sum.place].process;
  return finding;
}

void diagnose_host(const Analysis& analysis, Conclusions& out) {
  if (!analysis.state<HostState>()) return;
  for (host::Diagnosis* diagnosis :
       {host::diagnose_blocked, host::diagnose_limited_members, host::diagnose_refused_attaches,
        host::diagnose_failed_joins, host::diagnose_empty_queues, host::diagnose_failed_receives,
        host::diagnose_oversize, host::diagnose_copies, host::diagnose_counters, host::ask_about_unseen,
        host::state_coverage, host::state_tap_failures})
    diagnosis(analysis, *analysis.state<HostState>(), out);
}

}  // namespace mcscope::analyzer
