#include "analyzer/diagnose/diagnose.hpp"

namespace mcscope::analyzer {

void diagnose_socket(const Analysis& /*analysis*/, Conclusions& /*out*/) {}

std::vector<Explanation> socket_explanations() { return {}; }

}  // namespace mcscope::analyzer
