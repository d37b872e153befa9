// Priorities, flow control and speed.
#pragma once

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer {

extern const DomainType kQosDomain;

std::string qos_text_format(const TextInput& text);
Conclusions diagnose_qos(const Analysis& analysis);
std::vector<Table> qos_tables(const Analysis& analysis);
void add_qos_json(const Analysis& analysis, JsonWriter& report);

}  // namespace mcscope::analyzer
