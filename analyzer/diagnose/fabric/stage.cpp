#include "analyzer/diagnose/diagnose.hpp"

namespace mcscope::analyzer {

void diagnose_fabric(const Analysis& /*analysis*/, Conclusions& /*out*/) {}

std::vector<Explanation> fabric_explanations() { return {}; }

}  // namespace mcscope::analyzer
