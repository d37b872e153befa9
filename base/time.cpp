#include "base/time.hpp"

#include <fmt/core.h>

#include <cctype>
#include <cmath>
#include <ctime>

#include "base/text.hpp"

namespace mcscope {
namespace {

// Consumes ".123" from the front of `text`.
Duration take_fraction(std::string_view& text) {
  if (!text.starts_with('.')) return 0;
  text.remove_prefix(1);
  Duration fraction = 0;
  for (Duration unit = kSecond / 10; !text.empty() && std::isdigit(static_cast<uint8_t>(text[0]));
       unit /= 10) {
    fraction += (text[0] - '0') * unit;
    text.remove_prefix(1);
  }
  return fraction;
}

std::optional<int64_t> zone_seconds(std::string_view zone) {
  if (zone == "Z" || zone == "z") return 0;
  if (zone.size() != 6 || (zone[0] != '+' && zone[0] != '-') || zone[3] != ':') return std::nullopt;
  const auto hours = parse_number(zone.substr(1, 2));
  const auto minutes = parse_number(zone.substr(4, 2));
  if (!hours || !minutes) return std::nullopt;
  return (zone[0] == '-' ? -1 : 1) * static_cast<int64_t>(*hours * 3600 + *minutes * 60);
}

}  // namespace

Time wall_clock() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

std::string rfc3339(Time time) {
  const Duration fraction = (time % kSecond + kSecond) % kSecond;
  const time_t seconds = (time - fraction) / kSecond;
  tm parts{};
  gmtime_r(&seconds, &parts);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:09}Z", parts.tm_year + 1900, parts.tm_mon + 1,
                     parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec, fraction);
}

std::optional<Time> parse_time(std::string_view text) {
  const std::string terminated(text);
  tm parts{};
  const char* rest = strptime(terminated.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) rest = strptime(terminated.c_str(), "%Y-%m-%d %H:%M:%S", &parts);
  if (rest != nullptr) {
    std::string_view tail = rest;
    const Duration fraction = take_fraction(tail);
    const auto zone = zone_seconds(tail);
    const int64_t seconds = timegm(&parts);
    if (!zone || seconds < 0 || seconds >= kForever / kSecond) return std::nullopt;
    return (seconds - *zone) * kSecond + fraction;
  }
  const std::string_view whole = text.substr(0, text.find('.'));
  const auto seconds = parse_number(whole);
  text.remove_prefix(whole.size());
  const Duration fraction = take_fraction(text);
  if (!seconds || !text.empty() || *seconds >= kForever / kSecond) return std::nullopt;
  return static_cast<Time>(*seconds) * kSecond + fraction;
}

std::string duration_text(Duration duration) {
  const auto value = static_cast<double>(duration);
  const double size = std::abs(value);
  if (size < 999.5) return fmt::format("{} ns", duration);
  if (size < 999.5e3) return fmt::format("{:.3g} us", value / 1e3);
  if (size < 999.5e6) return fmt::format("{:.3g} ms", value / 1e6);
  if (size < 120e9) return fmt::format("{:.3g} s", value / 1e9);
  if (size < 3599e9) return fmt::format("{:.3g} min", value / 60e9);
  if (size < 172800e9) return fmt::format("{:.3g} h", value / 3600e9);
  return fmt::format("{:.0f} days", value / 86400e9);
}

}  // namespace mcscope
