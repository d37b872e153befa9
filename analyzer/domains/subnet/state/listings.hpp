// The switches' multicast tables as text.
#pragma once

#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "analyzer/domains/subnet/text/facts.hpp"

namespace mcscope::analyzer {

// After all MADs. Text has no time, so where two listings of a switch differ, neither is believed.
void add_listing(SubnetState& fabric, NodeId node, const FabricFacts::Table& listed, InputId input);

}  // namespace mcscope::analyzer
