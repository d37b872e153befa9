// Which findings and incidents lie within a part of an analysis.
#pragma once

#include "analyzer/overview/scope.hpp"

namespace mcscope::analyzer {

// A fault's interval and groups say only where it may lie. This keeps those of the scope's findings and
// incidents that befell its own messages at its own points, and fills Scope::narrowed. What is the cause of
// no message stays as it was.
void narrow_faults(const Analysis& analysis, Scope& scope);

}  // namespace mcscope::analyzer
