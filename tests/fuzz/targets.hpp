// Entry points that take any bytes through a parser, and on through the analysis and every report.
#pragma once

#include <string_view>

#include "base/bytes.hpp"

namespace mcscope::fuzz {

// Each takes many times as long as the one before it.
enum class Depth : uint8_t { parser, analysis, reports };

// A refusal of the input is no fault. Any exception that comes out of a target is one.
using Target = void (*)(Bytes input, Depth depth);

// One of those in docs/limits.md; null for another name.
Target target_named(std::string_view name);

// Makes an input for `digests` of one for `digesting`. Empty if that is refused.
Buffer digests_input_of(Bytes input);

}  // namespace mcscope::fuzz
