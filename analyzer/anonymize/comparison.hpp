// Holds the analysis of an anonymized file against that of its originals.
#pragma once

#include "analyzer/anonymize/aliases.hpp"
#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer::anonymize {

// The options with aliases for what they name.
OptionTexts options_like(const Options& options, const std::vector<Point>& points, Aliases& aliases);
// As on a command line.
std::string options_text(const OptionTexts& options);

// Each is a clause that holds no name but an alias.
std::vector<std::string> differences(const Analysis& original, const Analysis& copy, Aliases& aliases);

}  // namespace mcscope::analyzer::anonymize
