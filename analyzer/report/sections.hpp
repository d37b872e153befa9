// What each kind of evidence adds to the reports, beyond findings and the ledger.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "analyzer/model/analysis.hpp"

namespace mcscope::analyzer {

// Plain text that the terminal and the HTML page lay out. A table without rows is left out.
struct Table {
  std::string title;
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
};

std::vector<Table> fabric_tables(const Analysis& analysis);
std::vector<Table> qos_tables(const Analysis& analysis);

// These add keys to the finished report.
void add_fabric_json(const Analysis& analysis, nlohmann::ordered_json& report);
void add_qos_json(const Analysis& analysis, nlohmann::ordered_json& report);

}  // namespace mcscope::analyzer
