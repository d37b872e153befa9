#include "capture/verbs/adapter_clock.hpp"

#include <bit>

namespace mcscope::capture::verbs {

std::optional<AdapterClock> AdapterClock::open(const Port& port) {
  const uint64_t kilohertz = port.limits.hca_core_clock;
  if (kilohertz == 0 || port.limits.completion_timestamp_mask == 0) return std::nullopt;
  AdapterClock clock;
  clock.context_ = port.context.get();
  clock.unused_bits_ = std::countl_zero(port.limits.completion_timestamp_mask);
  clock.tick_length_ = clock.nominal_tick_length_ = 1e6 / static_cast<double>(kilohertz);
  const std::optional<Reading> first = clock.read();
  if (!first) return std::nullopt;
  clock.anchor_ = *first;
  clock.read_at_ = first->time;
  return clock;
}

// The quickest of a few, as the thread may be preempted between the two clocks.
std::optional<AdapterClock::Reading> AdapterClock::read() const {
  std::optional<Reading> best;
  Duration quickest = kForever;
  for (int attempt = 0; attempt < 3; ++attempt) {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    const Time before = wall_clock();
    if (ibv_query_rt_values_ex(context_, &values) != 0) return std::nullopt;
    const Duration took = wall_clock() - before;
    if (took >= quickest) continue;
    quickest = took;
    best = Reading{static_cast<uint64_t>(values.raw_clock.tv_sec * kSecond + values.raw_clock.tv_nsec),
                   before + took / 2};
  }
  return best;
}

void AdapterClock::follow() {
  constexpr Duration kSteeringInterval = 40 * kMillisecond;
  const std::optional<Reading> now = read();
  if (!now) return;
  const Time predicted = time_of(now->ticks);
  const Duration error = now->time - predicted;
  const Duration elapsed = now->time - read_at_;
  if (std::abs(error) > kMillisecond) {
    anchor_ = *now;
    tick_length_ = nominal_tick_length_;
  } else if (elapsed >= kSteeringInterval && since_anchor(now->ticks) > 0) {
    // The rate just measured, and a quarter of the error over the next such interval.
    const Duration steered = elapsed + error / 4;
    tick_length_ = static_cast<double>(steered) / static_cast<double>(since_anchor(now->ticks));
    anchor_ = {now->ticks, predicted};
  } else {
    return;
  }
  read_at_ = now->time;
}

}  // namespace mcscope::capture::verbs
