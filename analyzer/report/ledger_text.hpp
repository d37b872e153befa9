#pragma once

#include "analyzer/report/terminal.hpp"

namespace mcscope::analyzer {

// A table for each stream. A large ledger is summarised, unless the style asks for everything.
void write_ledger(Terminal& out, const Analysis& analysis);

}  // namespace mcscope::analyzer
