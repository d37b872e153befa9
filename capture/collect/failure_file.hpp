// Beside the captures, a small one says of each host that failed why it did, for every later analysis.
#pragma once

#include "capture/collect/collect.hpp"

namespace mcscope::capture {

std::filesystem::path failure_file_of(const Host& host, const CollectPlan& plan);

// The content of such a file.
std::string failure_recording(const Host& host, const std::string& reason);

// Throws Error.
void write_failure_file(const Host& host, const CollectPlan& plan, const std::string& reason);

}  // namespace mcscope::capture
