#include "gui/models/lane_timing.hpp"

#include <fmt/core.h>

#include "analyzer/core/ledger.hpp"

namespace mcscope::gui {

void LaneTiming::add(const analyzer::Stream& stream, const analyzer::Row& row) {
  const analyzer::DelayPercentiles* const own = delay_of(stream, row);
  if (own != nullptr && (delay == nullptr || own->p99 > delay->p99)) delay = own;
  if (!row.timing || row.timing->losses.empty()) return;
  for (const analyzer::Timing::Loss& loss : row.timing->losses)
    peaks.push_back({loss.time, loss.before, row.timing->usual_rate});
  std::ranges::sort(peaks, {}, &Peak::time);
}

std::string LaneTiming::describe(const analyzer::Interval& when) const {
  using analyzer::bit_rate_text;
  std::string text;
  const auto peak = std::ranges::lower_bound(peaks, when.from, {}, &Peak::time);
  if (peak != peaks.end() && peak->time <= when.to) {
    text += fmt::format("\nBefore the loss: {} over 100 µs, {} over 1 ms; {} is usual",
                        bit_rate_text(peak->rates.over_100us), bit_rate_text(peak->rates.over_1ms),
                        bit_rate_text(peak->usual));
  }
  if (delay != nullptr) {
    text += fmt::format("\nDelay above its least: median {}, 90% {}, 99% {}", duration_text(delay->p50),
                        duration_text(delay->p90), duration_text(delay->p99));
  }
  return text;
}

}  // namespace mcscope::gui
