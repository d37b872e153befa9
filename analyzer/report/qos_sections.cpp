#include "analyzer/report/sections.hpp"

namespace mcscope::analyzer {

std::vector<Table> qos_tables(const Analysis& /*analysis*/) { return {}; }

void add_qos_json(const Analysis& /*analysis*/, nlohmann::ordered_json& /*report*/) {}

}  // namespace mcscope::analyzer
