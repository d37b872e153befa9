#pragma once

#include "analyzer/align/gathered.hpp"
#include "analyzer/track/tracker.hpp"

namespace mcscope::analyzer {

// Shows the trackers all frames but multicast data, by the common clock, with the order within each recording
// kept.
void replay(const Analysis& analysis, const std::vector<PlacedRecording>& recordings,
            const Trackers& trackers);

}  // namespace mcscope::analyzer
