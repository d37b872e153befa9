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
constexpr size_t kStepWindow = 9;  // pairs on each side of a step
// Multiples and sums of uncertainties must not overflow.
constexpr Duration kMostResidual = 30 * (86'400 * kSecond);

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

void add_line(Pairs pairs, Time from, Time to, std::vector<Clock::Knot>& knots) {
  const double drift = drift_of(pairs);
  const auto drifted = [&](Time time) {
    return static_cast<Duration>(drift * static_cast<double>(time - pairs.front().local));
  };
  std::vector<Duration> intercepts;
  for (const ClockPair& pair : pairs) intercepts.push_back(pair.offset - drifted(pair.local));
  const Duration intercept = quantile(std::move(intercepts), 50);
  for (const Time time : {from, to}) {
    if (knots.empty() || time > knots.back().local) knots.push_back({time, intercept + drifted(time)});
  }
}

Duration most_drift(Duration elapsed) {
  return static_cast<Duration>(kMaxDrift * static_cast<double>(std::abs(elapsed)));
}

Duration spread_of(Pairs pairs) {
  const auto [least, most] = std::ranges::minmax(pairs, {}, &ClockPair::offset);
  return most.offset - least.offset;
}

// The pairs whose offset one clock could have reached from the seed's, and from each other's.
std::vector<ClockPair> level_of(Pairs pairs, size_t seed, Duration tolerance) {
  std::vector<ClockPair> level;
  for (const ptrdiff_t way : {-1, 1}) {
    Time last = pairs[seed].local;
    Duration low = pairs[seed].offset - tolerance;
    Duration high = pairs[seed].offset + tolerance;
    for (auto i = static_cast<ptrdiff_t>(seed) - (way < 0); i >= 0 && i < std::ssize(pairs); i += way) {
      const Duration drifted = most_drift(pairs[i].local - std::exchange(last, pairs[i].local));
      low -= drifted;
      high += drifted;
      if (pairs[i].offset < low || pairs[i].offset > high) continue;
      low = std::max(low, pairs[i].offset - 2 * tolerance);
      high = std::min(high, pairs[i].offset + 2 * tolerance);
      level.push_back(pairs[i]);
    }
    if (way < 0) std::ranges::reverse(level);
  }
  return level;
}

// A queue adds to the delay and never takes from it, so the clocks' offset is the level of the least delay.
// Where either side may be the late one, it is the level at which the clocks agree, or else the first.
std::vector<ClockPair> undelayed(Pairs pairs, Queued side) {
  constexpr size_t kSteady = 3;  // pairs in a row make a level
  constexpr Duration kQueueOverJitter = 20;
  constexpr Duration kSynchronised = 10 * kMillisecond;
  std::vector<ClockPair> all(pairs.begin(), pairs.end());
  if (pairs.size() < 2 * kSteady) return all;
  std::vector<Duration> jitter;
  for (size_t i = 1; i < pairs.size(); ++i)
    jitter.push_back(std::min(std::abs(pairs[i].offset - pairs[i - 1].offset), kMostResidual));
  const Duration noise = 20 * quantile(std::move(jitter), 5);
  const Duration tolerance = std::max(kMillisecond, noise);
  const auto lateness = [&](size_t i) {
    const Duration offset = pairs[i].offset;
    return side == Queued::own     ? -offset
           : side == Queued::other ? offset
                                   : std::min(std::abs(offset), kSynchronised);
  };
  std::optional<size_t> seed;
  for (size_t i = 1; i + 1 < pairs.size(); ++i) {
    const bool steady = spread_of(pairs.subspan(i - 1, kSteady)) <=
                        tolerance + most_drift(pairs[i + 1].local - pairs[i - 1].local);
    if (steady && (!seed || lateness(i) < lateness(*seed))) seed = i;
  }
  if (!seed) return all;
  std::vector<ClockPair> level = level_of(pairs, *seed, tolerance);
  // Medians pass over a few late pairs anyway; and a very few early ones are wrong pairs.
  if (level.size() * 10 >= pairs.size() * 9 || level.size() < std::max(kSteady, pairs.size() / 200))
    return all;
  // What strays only a little further than the level's own pairs is jitter, which the uncertainty must cover.
  std::vector<Duration> strays;
  auto member = level.begin();
  for (const ClockPair& pair : pairs) {
    while (member + 1 != level.end() && member->local < pair.local) ++member;
    if (const Duration off = std::abs(pair.offset - member->offset); off > tolerance) strays.push_back(off);
  }
  return !strays.empty() &&
                 quantile(std::move(strays), 50) > kQueueOverJitter * std::max(noise, kMillisecond / 10)
             ? level
             : all;
}

// A clock that is set jumps once, and stays. A queue takes time to fill or to drain, and comes back.
bool steps_at(Pairs pairs, size_t at) {
  constexpr Duration kLongestExcursion = 60 * kSecond;
  const Duration least =
      kLeastStep + most_drift(pairs[at + kStepWindow - 1].local - pairs[at - kStepWindow].local);
  if (std::abs(pairs[at].offset - pairs[at - 1].offset) <= least) return false;
  const Duration before = median_offset(pairs.subspan(at - kStepWindow, kStepWindow));
  const Duration after = median_offset(pairs.subspan(at, kStepWindow));
  const Duration jump = std::abs(after - before);
  if (jump <= least) return false;
  if (jump > kLongestExcursion) return true;
  const auto count_near = [&](Pairs part, Duration level) {
    return static_cast<size_t>(std::ranges::count_if(part, [&](const ClockPair& pair) {
      return std::abs(pair.offset - level) <= jump / 16 &&
             std::abs(pair.local - pairs[at].local) <= kLongestExcursion + jump;
    }));
  };
  const auto is_on = [&](const ClockPair& pair, Duration level) {
    return std::abs(pair.offset - level) <= jump / 16 + least - kLeastStep;
  };
  const auto flat = [&](size_t from, Duration level) {
    const auto on_level = [&](const ClockPair& pair) { return is_on(pair, level); };
    return std::ranges::count_if(pairs.subspan(from, kStepWindow), on_level) >= ptrdiff_t{kStepWindow} - 2;
  };
  return is_on(pairs[at - 1], before) && is_on(pairs[at], after) && flat(at - kStepWindow, before) &&
         flat(at, after) && count_near(pairs.subspan(at + kStepWindow), before) < 3 &&
         count_near(pairs.first(at - kStepWindow), after) < 3;
}

}  // namespace

Clock fit_clock(std::vector<ClockPair> pairs, Queued side) {
  std::ranges::stable_sort(pairs, {}, &ClockPair::local);
  const Pairs all = pairs;
  Clock clock;
  std::vector<ClockPair> fitted;
  for (size_t start = 0, end = 1; end <= all.size(); ++end) {
    if (end < all.size() &&
        (end < start + kStepWindow || end + kStepWindow > all.size() || !steps_at(all, end)))
      continue;
    const std::vector<ClockPair> level = undelayed(all.subspan(start, end - start), side);
    add_line(level, start == 0 ? level.front().local : all[start].local,
             end == all.size() ? level.back().local : all[end - 1].local, clock.knots);
    fitted.insert(fitted.end(), level.begin(), level.end());
    start = end;
  }
  // A lone knot's offset is added unchecked; between two, times are kept within bounds.
  const Clock::Knot first = clock.knots[0];
  if (clock.knots.size() == 1 && std::abs(first.offset) >= kForever - kLatestStamp)
    clock.knots.push_back({first.local + kSecond, first.offset});

  std::vector<Duration> residuals;
  for (const ClockPair& pair : fitted)
    residuals.push_back(std::abs(pair.local + pair.offset - clock.to_common(pair.local)));
  // A few pairs say little about the spread; and reordered messages must not widen it.
  const Duration least = pairs.size() < 4 ? kMillisecond : kMicrosecond;
  clock.uncertainty = std::max(least, 3 * std::min(quantile(std::move(residuals), 75), kMostResidual));
  return clock;
}

std::vector<ClockPair> largest_agreement(std::vector<ClockPair> pairs, Duration tolerance,
                                         std::optional<Duration> hint) {
  std::ranges::stable_sort(pairs, {}, &ClockPair::offset);
  std::vector<size_t> sizes;
  for (size_t first = 0, end = 0; first < pairs.size(); ++first) {
    while (end < pairs.size() && pairs[end].offset - pairs[first].offset <= tolerance) ++end;
    sizes.push_back(end - first);
  }
  if (sizes.empty()) return {};
  const size_t largest = std::ranges::max(sizes);
  const auto rank = [&](size_t first) {
    const Duration distance = std::abs(pairs[first].offset - hint.value_or(0));
    const bool hinted = hint && distance < 5 * tolerance && sizes[first] * 2 >= largest;
    return std::tuple(hinted, sizes[first], -distance);
  };
  size_t best = 0;
  for (size_t first = 1; first < pairs.size(); ++first) {
    if (rank(first) > rank(best)) best = first;
  }
  const Pairs chosen = Pairs(pairs).subspan(best, sizes[best]);
  return {chosen.begin(), chosen.end()};
}

}  // namespace mcscope::analyzer
