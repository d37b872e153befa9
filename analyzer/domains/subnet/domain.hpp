// The InfiniBand subnet: joins, MLIDs and routes.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kSubnetDomain;

std::string fabric_text_format(const TextInput& text);
// The "route" steps from the sender towards each point, where switch tables are known.
std::vector<Journey::Step> route_steps(const Analysis& analysis, const Stream& stream, Time time);
std::vector<Table> fabric_tables(const Analysis& analysis);
void add_fabric_json(const Analysis& analysis, JsonWriter& report);

}  // namespace mcscope::analyzer
