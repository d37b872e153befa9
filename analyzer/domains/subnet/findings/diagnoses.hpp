// The Join and Route diagnoses.
#pragma once

#include "analyzer/domains/subnet/domain.hpp"
#include "analyzer/domains/subnet/findings/costs.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {

struct FabricCase {
  const Analysis& analysis;
  const SubnetState& fabric;
  const FabricCauses& causes;
  Costs& costs;
  Conclusions& out;

  bool chosen(const FabricGroup& group) const { return is_chosen(group, analysis.options.groups); }
  // A finding about a port, at the point that owns it.
  Finding about(Code code, Severity severity, Confidence confidence, const Gid& port) const {
    return {.code = code,
            .severity = severity,
            .confidence = confidence,
            .point = analysis.owner_of(port),
            .gid = port};
  }
  // Keeps its time within what was recorded.
  void report(Finding finding) const;
};

// "GROUP", or "3 groups"; `groups` may repeat. It also gives the finding its MGID, or lists them.
std::string name_groups(std::vector<Gid> groups, Finding& finding);

void diagnose_refusals(const FabricCase& of);  // join-rejected, port-group-limit
void diagnose_silence(const FabricCase& of);   // join-unanswered
void diagnose_absent_sm(const FabricCase& of);
void diagnose_pool(const FabricCase& of);        // mlid-exhausted
void diagnose_outages(const FabricCase& of);     // membership-lost, group-deleted, shared-join-left
void diagnose_kernel_log(const FabricCase& of);  // after those above, to which it may add
void diagnose_send_only(const FabricCase& of);
void diagnose_similar_groups(const FabricCase& of);
void diagnose_stale_mlids(const FabricCase& of);
void diagnose_shared_mlids(const FabricCase& of);
void diagnose_routes(const FabricCase& of);  // route-missing, route-loop
void ask_about_data(const FabricCase& of);
void ask_about_text(const FabricCase& of);
void state_coverage(const FabricCase& of);

Conclusions diagnose_fabric(const Analysis& analysis, const FabricCauses& causes);

}  // namespace mcscope::analyzer
