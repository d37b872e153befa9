#include "analyzer/journey.hpp"

namespace mcscope::analyzer {

std::vector<Journey::Step> route_steps(const Analysis& /*analysis*/, const Stream& /*stream*/,
                                       Time /*time*/) {
  return {};
}

}  // namespace mcscope::analyzer
