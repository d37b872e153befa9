#pragma once

#include <array>
#include <cstdint>

namespace mcscope::analyzer::anonymize {

using SecretKey = std::array<uint8_t, 32>;

// From the kernel's generator. Throws Error.
SecretKey random_key();

}  // namespace mcscope::analyzer::anonymize
