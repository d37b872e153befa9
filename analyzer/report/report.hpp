// The Analysis in each of the forms that users ask for.
#pragma once

#include <functional>
#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

struct TextStyle {
  bool colour = false;
  bool everything = false;  // no list is shortened
  size_t width = 100;
};

std::string text_report(const Analysis& analysis, const TextStyle& style);
std::string timeline_report(const Analysis& analysis, const TextStyle& style);
void write_json_report(const Analysis& analysis, const std::function<void(std::string_view)>& sink);
std::string json_report(const Analysis& analysis);
std::string csv_report(const Analysis& analysis);
// `hosts` are those that a watch was asked for.
std::string html_report(const Analysis& analysis, const std::vector<std::string>& hosts = {});

}  // namespace mcscope::analyzer
