#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// With its headline. `healthy` needs a check that could have failed, and no open question.
std::pair<Verdict, std::string> verdict_of(const Analysis& analysis);

}  // namespace mcscope::analyzer
