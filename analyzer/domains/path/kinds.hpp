#pragma once

#include <array>

#include "analyzer/core/finding.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kDelayed{
    "delayed", Stage::feed, Severity::info, "A place's copies were held up for a time",
    "For a while, messages reached this point much later than they usually did: at least 10 ms later, and "
    "far more than its stamps wander anyway. The usual delay is the least one, because a queue only ever "
    "adds to it.\n\n"
    "A queue filled somewhere on the way, or flow control stopped a link. Nothing was lost by that, but a "
    "queue that grows further drops, and an application with a deadline takes a late message for a lost one. "
    "Look for a slow or paused link towards this point, or for other traffic that shared it then."};

inline constexpr std::array kPathKinds{&kDelayed};

}  // namespace mcscope::analyzer
