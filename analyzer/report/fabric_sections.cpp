#include "analyzer/report/sections.hpp"

namespace mcscope::analyzer {

std::vector<Table> fabric_tables(const Analysis& /*analysis*/) { return {}; }

void add_fabric_json(const Analysis& /*analysis*/, nlohmann::ordered_json& /*report*/) {}

}  // namespace mcscope::analyzer
