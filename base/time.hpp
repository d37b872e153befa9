#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mcscope {

using Time = int64_t;      // nanoseconds since 1970
using Duration = int64_t;  // nanoseconds

constexpr Duration kMicrosecond = 1'000;
constexpr Duration kMillisecond = 1'000'000;
constexpr Duration kSecond = 1'000'000'000;

// Open ends of intervals. Readers keep times below kForever, so differences and small sums cannot overflow.
constexpr Time kForever = 4'400'000'000 * kSecond;
constexpr Time kAlways = -kForever;

Time wall_clock();

// 2026-12-25T12:00:00.000000000Z
std::string rfc3339(Time time);
// RFC 3339 with any offset, or seconds since 1970 with an optional fraction.
std::optional<Time> parse_time(std::string_view text);
// Three significant digits in a fitting unit: "12.5 ms".
std::string duration_text(Duration duration);

}  // namespace mcscope
