// Files that lie beside evidence and are none.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace mcscope::analyzer {

enum class ReportKind : uint8_t { text, json, csv, html };

// Which of mcscope's own reports begins like this, if any.
std::optional<ReportKind> report_kind(Bytes start);

// Whether a file that is neither a capture nor a tool's output is plainly something else: a README, a report,
// a picture, a program. Anything else may be evidence that was not understood.
bool is_bystander(const std::string& path, Bytes start);

}  // namespace mcscope::analyzer
