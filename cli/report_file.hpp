// A report that goes to a file.
#pragma once

#include "analyzer/input/bystanders.hpp"

namespace mcscope::cli {

// Throws if writing there would replace anything but an earlier report of this kind, unless `force`.
void check_report_path(const std::string& path, analyzer::ReportKind kind, bool force);

// Replaces what is there. "-" is standard output.
void write_report(const std::string& path, std::string_view text);

}  // namespace mcscope::cli
