#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// A long pause in an expected feed may be an outage, unless the sender's capture or the feed's numbers show
// that nothing was sent. Numbers show nothing before the first packet, or across a restart.
void ask_about_pauses(const Analysis& analysis, std::vector<OpenQuestion>& questions);

}  // namespace mcscope::analyzer
