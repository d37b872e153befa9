// The filter's times, as people type them.
#pragma once

#include <optional>

#include "analyzer/core/basics.hpp"

namespace mcscope::gui {

// Each end is seconds from the start, a time of day in UTC, RFC 3339, seconds since 1970, or empty for that
// end of the recording. Nothing stands for all of it. Throws Error for what cannot be read or misses the
// recording.
std::optional<std::pair<Time, Time>> parse_time_range(std::string_view from, std::string_view to,
                                                      const analyzer::Interval& recording);

// "14:03:07.500000", after the date if the recording lasts a day or more.
std::string clock_text(Time time, const analyzer::Interval& recording);

}  // namespace mcscope::gui
