// A diagnosis is a small function that reads the finished ledger and the tracked state, and emits findings.
#pragma once

#include "analyzer/model/analysis.hpp"

namespace mcscope::analyzer {

// Where diagnoses put what they find. A later one may read, and add details to, the findings of an earlier
// one.
struct Conclusions {
  std::vector<Finding> findings;
  std::vector<OpenQuestion> open_questions;
};

// Each stage's diagnoses, in the folder of its name, in the order in which they run.
void diagnose_capture(const Analysis& analysis, Conclusions& out);
void diagnose_wire(const Analysis& analysis, Conclusions& out);
void diagnose_fabric(const Analysis& analysis, Conclusions& out);  // Join and Route
void diagnose_host(const Analysis& analysis, Conclusions& out);
void diagnose_socket(const Analysis& analysis, Conclusions& out);
void diagnose_qos(const Analysis& analysis, Conclusions& out);  // Priority, Speed and adapter-drop

std::vector<Explanation> capture_explanations();
std::vector<Explanation> wire_explanations();
std::vector<Explanation> fabric_explanations();
std::vector<Explanation> host_explanations();
std::vector<Explanation> socket_explanations();
std::vector<Explanation> qos_explanations();

// Runs them all, and gives the verdict.
void diagnose(Analysis& analysis);

}  // namespace mcscope::analyzer
