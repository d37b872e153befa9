#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/link/state/ways.hpp"

namespace mcscope::analyzer {

void diagnose_counters(const Analysis& analysis, Conclusions& out);  // adapter-drop and link-errors
void diagnose_slow_links(const Analysis& analysis, Conclusions& out);
std::optional<Suspect> locate_loss(const Analysis& analysis, const Incident& incident);

// Whether these rises are enough for that loss. Counters cover all traffic, so they need not match it
// exactly.
bool accounts_for(const DropCounts& rises, uint64_t lost, Interval when);

// The words for some counts, which must not be empty.

// The one that says most: new before old, packets before events, and then the largest.
const DropCount& weightiest(const DropCounts& counts);
// "discarded 120 packets", "counted at least 65,535 symbol errors"; of the weightiest's port.
std::string counts_text(const DropCounts& counts);
// " in 5 min, 25 a second", or nothing.
std::string pace_of(const DropCounts& counts);
std::string fix_for(const Analysis& analysis, const DropCount& count);
// One line for each counter.
void cite_counters(const Analysis& analysis, const DropCounts& counts, std::vector<Evidence>& evidence);

}  // namespace mcscope::analyzer
