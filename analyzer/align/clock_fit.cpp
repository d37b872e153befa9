#include "analyzer/align/clock_fit.hpp"

#include <algorithm>
#include <span>
#include <tuple>

#include "analyzer/core/time_bounds.hpp"

namespace mcscope::analyzer {
namespace {

using Pairs = std::span<const ClockPair>;

// No crystal is further off than this; a steeper line is queueing.
constexpr double kMaxDrift = 1000e-6;
constexpr Duration kLeastStep = 100 * kMillisecond;
// Multiples and sums of uncertainties must not overflow.
constexpr Duration kMostResidual = 365 * (86'400 * kSecond);

template <class T>
T quantile(std::vector<T> values, size_t percent) {
  const auto at = values.begin() + static_cast<ptrdiff_t>((values.size() - 1) * percent / 100);
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

Duration median_offset(Pairs pairs) {
  std::vector<Duration> offsets;
  for (const ClockPair& pair : pairs) offsets.push_back(pair.offset);
  return quantile(std::move(offsets), 50);
}

double drift_of(Pairs pairs) {
  std::vector<double> slopes;
  for (size_t i = 0, half = (pairs.size() + 1) / 2; i + half < pairs.size(); ++i) {
    const Duration elapsed = pairs[i + half].local - pairs[i].local;
    if (elapsed > 0)
      slopes.push_back(static_cast<double>(pairs[i + half].offset - pairs[i].offset) /
                       static_cast<double>(elapsed));
  }
  const bool long_enough = pairs.back().local - pairs.front().local >= 10 * kMillisecond;
  return slopes.size() < 2 || !long_enough
             ? 0
             : std::clamp(quantile(std::move(slopes), 50), -kMaxDrift, kMaxDrift);
}

void add_line(Pairs pairs, std::vector<Clock::Knot>& knots) {
  const double drift = drift_of(pairs);
  const auto drifted = [&](Time time) {
    return static_cast<Duration>(drift * static_cast<double>(time - pairs.front().local));
  };
  std::vector<Duration> intercepts;
  for (const ClockPair& pair : pairs) intercepts.push_back(pair.offset - drifted(pair.local));
  const Duration intercept = quantile(std::move(intercepts), 50);
  for (const Time time : {pairs.front().local, pairs.back().local}) {
    if (knots.empty() || time > knots.back().local) knots.push_back({time, intercept + drifted(time)});
  }
}

}  // namespace

Clock fit_clock(std::vector<ClockPair> pairs) {
  std::stable_sort(pairs.begin(), pairs.end(),
                   [](const ClockPair& a, const ClockPair& b) { return a.local < b.local; });
  constexpr size_t kWindow = 9;
  const Pairs all = pairs;
  Clock clock;
  size_t start = 0;
  for (size_t i = kWindow; i + kWindow <= all.size(); ++i) {
    const auto drifted = static_cast<Duration>(
        kMaxDrift * static_cast<double>(all[i + kWindow - 1].local - all[i - kWindow].local));
    const auto jumps = [&](Duration from, Duration to) { return std::abs(to - from) > kLeastStep + drifted; };
    if (i >= start + kWindow && jumps(all[i - 1].offset, all[i].offset) &&
        jumps(median_offset(all.subspan(i - kWindow, kWindow)), median_offset(all.subspan(i, kWindow)))) {
      add_line(all.subspan(start, i - start), clock.knots);
      start = i;
    }
  }
  add_line(all.subspan(start), clock.knots);
  // A lone knot's offset is added unchecked; between two, times are kept within bounds.
  const Clock::Knot first = clock.knots[0];
  if (clock.knots.size() == 1 && std::abs(first.offset) >= kForever - kLatestStamp)
    clock.knots.push_back({first.local + kSecond, first.offset});

  std::vector<Duration> residuals;
  for (const ClockPair& pair : pairs)
    residuals.push_back(std::abs(pair.local + pair.offset - clock.to_common(pair.local)));
  // A few pairs say little about the spread; and reordered messages must not widen it.
  const Duration least = pairs.size() < 4 ? kMillisecond : kMicrosecond;
  clock.uncertainty = std::max(least, 3 * std::min(quantile(std::move(residuals), 75), kMostResidual));
  return clock;
}

std::vector<ClockPair> largest_agreement(std::vector<ClockPair> pairs, Duration tolerance,
                                         std::optional<Duration> hint) {
  std::stable_sort(pairs.begin(), pairs.end(),
                   [](const ClockPair& a, const ClockPair& b) { return a.offset < b.offset; });
  std::vector<size_t> sizes;
  for (size_t first = 0, end = 0; first < pairs.size(); ++first) {
    while (end < pairs.size() && pairs[end].offset - pairs[first].offset <= tolerance) ++end;
    sizes.push_back(end - first);
  }
  if (sizes.empty()) return {};
  const size_t largest = *std::max_element(sizes.begin(), sizes.end());
  const auto rank = [&](size_t first) {
    const Duration distance = std::abs(pairs[first].offset - hint.value_or(0));
    const bool hinted = hint && distance < 5 * tolerance && sizes[first] * 2 >= largest;
    return std::tuple(hinted, sizes[first], -distance);
  };
  size_t best = 0;
  for (size_t first = 1; first < pairs.size(); ++first) {
    if (rank(first) > rank(best)) best = first;
  }
  const size_t best_size = sizes[best];
  const Pairs chosen = Pairs(pairs).subspan(best, best_size);
  return {chosen.begin(), chosen.end()};
}

}  // namespace mcscope::analyzer
