#include "gui/models/time_range.hpp"

#include <fmt/core.h>

#include "analyzer/core/options.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::gui {
namespace {

constexpr Duration kDay = 86'400 * kSecond;
// A time of day that is further off than this was probably meant in another zone.
constexpr Duration kLeastZoneStep = 900 * kSecond;

// UTC, unless it names a zone.
std::optional<Time> parse_date(const std::string& text) {
  for (const char* rest : {"", "Z", ":00Z"}) {
    if (const auto time = parse_time(text + rest)) return time;
  }
  return std::nullopt;
}

// On the day on which it lies nearest to the recording, and within that the first.
std::optional<Time> parse_clock(const std::string& text, const analyzer::Interval& recording) {
  const auto on_first_day = parse_date(rfc3339(recording.from).substr(0, 11) + text);
  if (!on_first_day) return std::nullopt;
  const std::array days = {*on_first_day - kDay, *on_first_day, *on_first_day + kDay};
  return *std::ranges::min_element(
      days, {}, [&](Time time) { return std::abs(time - std::clamp(time, recording.from, recording.to)); });
}

std::optional<Time> parse_seconds(std::string_view text, const analyzer::Interval& recording) {
  const bool relative = text.starts_with('+');
  if (relative) text.remove_prefix(1);
  if (text.ends_with('s')) text = trim(text.substr(0, text.size() - 1));
  const auto time = parse_time((text.starts_with('.') ? "0" : "") + std::string(text));
  return time ? std::optional(analyzer::TimeArgument{*time, relative}.given(recording.from)) : std::nullopt;
}

Error outside(const analyzer::Interval& recording) {
  return Error(fmt::format("That time is outside the recording, which runs for {} from {} to {} UTC.",
                           duration_text(recording.to - recording.from),
                           clock_text(recording.from, recording), clock_text(recording.to, recording)));
}

Time parse_end(std::string_view typed, Time if_empty, const analyzer::Interval& recording) {
  const std::string text(trim(typed));
  if (text.empty()) return if_empty;
  const size_t colon = text.find(':');
  const auto time = colon == std::string::npos ? parse_seconds(text, recording)
                    : colon <= 2               ? parse_clock(text, recording)
                                               : parse_date(text);
  const analyzer::Interval near{recording.from - kLeastZoneStep, recording.to + kLeastZoneStep};
  if (time && colon != std::string::npos && !near.contains(*time)) throw outside(recording);
  if (time) return *time;
  throw Error(fmt::format(
      "'{}' is not a time. Give seconds from the start, such as 1.5, or a time in UTC, such as {}.",
      printable(text), clock_text(recording.from, recording)));
}

}  // namespace

std::optional<std::pair<Time, Time>> parse_time_range(std::string_view from, std::string_view to,
                                                      const analyzer::Interval& recording) {
  const Time one = parse_end(from, kAlways, recording);
  const Time other = parse_end(to, kForever, recording);
  const analyzer::Interval range{std::min(one, other), std::max(one, other)};
  if (!range.overlaps(recording)) throw outside(recording);
  if (range.from <= recording.from && range.to >= recording.to) return std::nullopt;
  return std::pair(std::max(range.from, recording.from), std::min(range.to, recording.to));
}

std::string clock_text(Time time, const analyzer::Interval& recording) {
  return rfc3339(time)
      .substr(0, 26)
      .replace(10, 1, " ")
      .substr(recording.to - recording.from < kDay ? 11 : 0);
}

}  // namespace mcscope::gui
