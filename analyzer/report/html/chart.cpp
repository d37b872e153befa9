#include "analyzer/report/html/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>
#include <cmath>
#include <map>

namespace mcscope::analyzer::html {
namespace {

constexpr double kWidth = 1040;
constexpr double kLeft = 230;
constexpr double kRight = 1010;
constexpr double kPlotHeight = 110;
constexpr double kLaneHeight = 20;
constexpr double kThinnestBar = 2;
constexpr size_t kLongestTitle = 36;

std::string number(double value) { return fmt::format("{:.1f}", value); }

// The least of 1, 2 and 5 times a power of ten that is not below `value`.
double round_up(double value) {
  const double power = std::pow(10, std::floor(std::log10(value)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= value) return factor * power;
  }
  return 10 * power;
}

Markup text_at(double x, double y, const char* anchor, const Markup& text) {
  return element("text", {{"x", number(x)}, {"y", number(y)}, {"text-anchor", anchor}}, text);
}

Markup path(std::string style, std::string points) {
  return element("path", {{"class", std::move(style)}, {"d", std::move(points)}}, {});
}

Markup shortened(const std::string& title, const std::string& name = {}) {
  const std::string& whole = name.empty() ? title : name;
  if (title.size() <= kLongestTitle) return whole == title ? Markup(title) : title + element("title", whole);
  size_t end = kLongestTitle - 1;
  while (end > 0 && (title[end] & 0xc0) == 0x80) --end;
  return Markup(title.substr(0, end) + "…") + element("title", whole);
}

}  // namespace

Duration round_step(Duration length, int most) {
  return static_cast<Duration>(round_up(std::max(1.0, static_cast<double>(length) / most)));
}

Chart::Chart(Interval when) : when_{when.from, std::max(when.to, when.from + kMicrosecond)} {}

double Chart::x_of(Time time) const {
  const auto passed = static_cast<double>(std::clamp(time, when_.from, when_.to) - when_.from);
  return kLeft + (kRight - kLeft) * passed / static_cast<double>(when_.to - when_.from);
}

void Chart::add_plot(const std::string& title, const std::vector<Line>& lines,
                     const std::function<std::string(double)>& label) {
  double highest = 1;
  for (const Line& line : lines) {
    for (const Level& level : line.levels) highest = std::max(highest, level.value);
  }
  const double tick = std::max(1.0, round_up(highest / 4));
  const auto ticks = static_cast<int>(std::ceil(highest / tick));
  const double bottom = height_ + 8 + kPlotHeight;
  const auto y_of = [&](double value) {
    return bottom - kPlotHeight * std::max(value, 0.0) / (ticks * tick);
  };

  content_ += text_at(0, y_of(ticks * tick / 2) + 4, "start", title);
  for (int index = 0; index <= ticks; ++index) {
    content_ += path("grid", fmt::format("M{} {:.1f}H{}", kLeft, y_of(index * tick), kRight));
    content_ += text_at(kLeft - 8, y_of(index * tick) + 4, "end", label(index * tick));
  }
  for (const Line& line : lines) {
    if (line.levels.empty()) continue;
    std::string points =
        fmt::format("M{:.1f} {:.1f}", x_of(line.levels.front().from), y_of(line.levels.front().value));
    for (const Level& level : line.levels)
      points += fmt::format("H{:.1f}V{:.1f}", x_of(level.from), y_of(level.value));
    content_ += path("line " + line.style, points + fmt::format("H{:.1f}", x_of(line.until)));
  }
  height_ = bottom + 12;
}

void Chart::add_lane(const std::string& title, const std::vector<Bar>& bars, const std::string& name) {
  content_ += text_at(kLeft - 8, height_ + 14, "end", shortened(title, name));
  content_ += path("grid", fmt::format("M{} {:.1f}H{}", kLeft, height_ + kLaneHeight / 2, kRight));
  std::map<std::string_view, std::bitset<static_cast<size_t>(kWidth)>> drawn;
  for (const Bar& bar : bars) {
    if (!bar.when.overlaps(when_)) continue;
    const double left = x_of(bar.when.from), width = std::max(x_of(bar.when.to) - left, kThinnestBar);
    // One that adds no pixel is left out, so a lane has a few hundred at most.
    auto& pixels = drawn[bar.style];
    const size_t before = pixels.count();
    for (auto x = std::lround(left / kThinnestBar); x < std::lround((left + width) / kThinnestBar); ++x)
      pixels.set(x);
    if (pixels.count() == before) continue;
    content_ += element("rect",
                        {{"class", bar.style},
                         {"x", number(left)},
                         {"y", number(height_ + 3)},
                         {"width", number(width)},
                         {"height", number(kLaneHeight - 6)}},
                        element("title", bar.tip));
  }
  height_ += kLaneHeight;
}

Markup Chart::finish(const std::string& description) const {
  const Duration length = when_.to - when_.from;
  const Duration tick = round_step(length, 8);
  Markup axis;
  for (Duration offset = 0; offset <= length; offset += tick) {
    const double x = x_of(when_.from + offset);
    axis += path("grid", fmt::format("M{:.1f} 8V{:.1f}", x, height_ + 4));
    axis += text_at(x, height_ + 18, "middle", offset == 0 ? "0" : duration_text(offset));
  }
  axis += text_at(0, height_ + 18, "start", "from " + rfc3339(when_.from).substr(11, 12) + " UTC");
  return element("svg",
                 {{"viewBox", fmt::format("0 0 {} {}", kWidth, height_ + 26)},
                  {"role", "img"},
                  {"aria-label", description}},
                 axis + content_);
}

}  // namespace mcscope::analyzer::html
