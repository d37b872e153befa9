#pragma once

#include "analyzer/align/alignment.hpp"
#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

// Shows the domains all frames but multicast data, by the common clock, with the order within each recording
// kept.
void replay(const Analysis& analysis, const Alignment& alignment,
            const std::vector<std::shared_ptr<Domain>>& domains,
            const std::function<bool(const Observation&)>& is_held_back = {});

}  // namespace mcscope::analyzer
