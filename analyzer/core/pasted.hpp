#pragma once

#include <string>
#include <string_view>

namespace mcscope::analyzer {

// A line as its tool wrote it. Mail and chat programs put in no-break spaces and typographic marks, and
// terminals add colours.
std::string as_written(std::string_view line);

}  // namespace mcscope::analyzer
