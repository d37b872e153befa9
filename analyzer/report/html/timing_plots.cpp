// The rates before losses, and the receivers' delays.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analyzer/core/timing.hpp"
#include "analyzer/report/html/chart.hpp"
#include "analyzer/report/html/parts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::html {
namespace {

Markup add_peaks(const Analysis& analysis, const Row& row, Chart& chart) {
  const Interval when = analysis.streams[row.stream].when;
  const Duration width = (when.to - when.from) / 400 + 1;
  std::vector<Chart::Line> lines{{"received", {{when.from, row.timing->usual_rate}}, when.to}};
  for (const auto& [style, rate] :
       {std::pair("missing", &PeakRates::over_100us), std::pair("duplicated", &PeakRates::over_1ms)}) {
    for (const Timing::Loss& loss : row.timing->losses)
      lines.push_back({style,
                       {{loss.time - 1, 0}, {loss.time, loss.before.*rate}, {loss.time + width, 0}},
                       loss.time + width});
  }
  chart.add_plot("peak before loss", lines, bit_rate_text);
  return styled(
      "p", "note",
      "Before each loss at " + analysis.place_name(row.place) +
          ", red is the peak rate over 100 µs and orange over 1 ms. The level line is the usual rate.");
}

Markup add_delay(const Analysis& analysis, const Row& row, Chart& chart) {
  const DelayPercentiles& delay = *delay_of(analysis.streams[row.stream], row);
  const Interval when = analysis.streams[row.stream].when;
  Chart::Line course{.style = "received", .until = when.to};
  for (const auto& [time, value] : delay.course) course.levels.push_back({time, static_cast<double>(value)});
  chart.add_plot("delay", {{"limit", {{when.from, static_cast<double>(delay.p99)}}, when.to}, course},
                 [](double value) { return duration_text(std::llround(value)); });
  return styled(
      "p", "note",
      fmt::format(
          "Delay above its least at {}: the median is {}, and the dashed line is the 99th percentile, {}.",
          analysis.place_name(row.place), duration_text(delay.p50), duration_text(delay.p99)));
}

}  // namespace

Markup add_timing_plots(const Analysis& analysis, StreamId id, Chart& chart) {
  const Row* lossy = nullptr;
  const Row* slowest = nullptr;
  Duration worst = -1;
  for (const Row& row : rows_of(analysis, id)) {
    if (row.timing && !row.timing->losses.empty() && (lossy == nullptr || row.missing > lossy->missing))
      lossy = &row;
    if (const auto* delay = delay_of(analysis.streams[id], row); delay != nullptr && delay->p99 > worst) {
      worst = delay->p99;
      slowest = &row;
    }
  }
  Markup notes;
  if (lossy != nullptr) notes += add_peaks(analysis, *lossy, chart);
  if (slowest != nullptr) notes += add_delay(analysis, *slowest, chart);
  return notes;
}

}  // namespace mcscope::analyzer::html
