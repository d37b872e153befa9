#include "analyzer/diagnose/diagnose.hpp"

namespace mcscope::analyzer {

void diagnose_host(const Analysis& /*analysis*/, Conclusions& /*out*/) {}

std::vector<Explanation> host_explanations() { return {}; }

}  // namespace mcscope::analyzer
