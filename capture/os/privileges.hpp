#pragma once

#include <cstdint>
#include <optional>

namespace mcscope::capture {

// `capability` is one of <linux/capability.h>.
bool has_capability(int capability);

// How much memory this process may pin for an adapter; absent if there is no limit.
std::optional<uint64_t> lockable_bytes();

}  // namespace mcscope::capture
