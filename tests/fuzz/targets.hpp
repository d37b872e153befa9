// Entry points that take any bytes through a parser, and on through the analysis and every report.
#pragma once

#include <string_view>

#include "base/bytes.hpp"

namespace mcscope::fuzz {

// A parser alone runs many times faster than the analysis behind it.
enum class Depth : uint8_t { parser, analysis };

// A refusal of the input is no fault. Any exception that comes out of a target is one.
using Target = void (*)(Bytes input, Depth depth);

// "files", "packets", "mads", "events" or "text"; null for another name.
Target target_named(std::string_view name);

}  // namespace mcscope::fuzz
