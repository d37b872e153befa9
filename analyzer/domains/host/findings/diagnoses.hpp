#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/host/state/host.hpp"

namespace mcscope::analyzer::host {

Conclusions diagnose(const Analysis& analysis, const HostState& state);

using Diagnosis = void(const Analysis& analysis, const HostState& state, Conclusions& out);

// blocked.cpp: what kept a group from a QP.
Diagnosis diagnose_blocked;
Diagnosis diagnose_refused_attaches;
Diagnosis diagnose_failed_joins;

// queues.cpp: buffers, sizes and extra copies.
Diagnosis diagnose_empty_queues;
Diagnosis diagnose_failed_receives;
Diagnosis diagnose_oversize;
Diagnosis diagnose_copies;

// unseen.cpp: where completions were not recorded. These come last, and defer to the findings so far.
Diagnosis diagnose_counters;
Diagnosis ask_about_unseen;

// These have files of their own.
Diagnosis diagnose_limited_members;
Diagnosis state_coverage;
Diagnosis state_tap_failures;

// A proven finding about the QP.
Finding finding_about(const QpState& qp, Code code);
// From what the ledger counted at a QP or its port.
Finding finding_about(const Analysis& analysis, const Tally& sum, Code code, Confidence confidence);

}  // namespace mcscope::analyzer::host
