#include "analyzer/diagnose/diagnose.hpp"

namespace mcscope::analyzer {

void diagnose_qos(const Analysis& /*analysis*/, Conclusions& /*out*/) {}

std::vector<Explanation> qos_explanations() { return {}; }

}  // namespace mcscope::analyzer
