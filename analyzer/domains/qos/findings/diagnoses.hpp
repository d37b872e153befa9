// The Priority and Speed diagnoses.
#pragma once

#include "analyzer/domains/qos/domain.hpp"
#include "analyzer/domains/qos/state/qos.hpp"

namespace mcscope::analyzer {

void diagnose_priority_class(const Analysis& analysis, Conclusions& out);  // untagged- and lossy-priority
void diagnose_rewriting(const Analysis& analysis, Conclusions& out);
void diagnose_gid_changes(const Analysis& analysis, Conclusions& out);
void diagnose_service_levels(const Analysis& analysis, Conclusions& out);
void diagnose_pause_storms(const Analysis& analysis, Conclusions& out);
// What partitions.conf says about a refused broadcast group, and about partitions without a P_Key.
void diagnose_partitions(const Analysis& analysis, Conclusions& out);
void diagnose_speed(const Analysis& analysis, Conclusions& out);

// "10.0.0.1 QP 17 to 239.1.1.1", "unicast from 10.0.0.1 to 10.0.0.2"
std::string flow_text(const Analysis& analysis, const FlowPriority& flow);
// Adds what a frame or line shows to the evidence, and what an option says to the details.
void cite(Finding& finding, const Evidence& evidence);

// Gathers the findings about many flows into one for each cause and place.
class FlowFindings {
 public:
  // Sets the finding's group, port, QPN, count and time from the flow. Of those with one `key`, the first
  // stands for all.
  void add(const Analysis& analysis, const std::string& key, const FlowPriority& flow, Finding finding);
  void move_to(Conclusions& out);

 private:
  struct Merged {
    Finding finding;
    uint32_t last_flow = 0;
    std::vector<std::string> others;
  };

  std::map<std::string, Merged> merged_;
};

}  // namespace mcscope::analyzer
