#include "capture/sources/verbs/adapter_clock.hpp"

#include "capture/os/clock.hpp"

namespace mcscope::capture::verbs {

std::optional<AdapterClock> AdapterClock::open(const Port& port) {
  const ibv_device_attr_ex& limits = port.limits;
  if (limits.hca_core_clock == 0 || limits.completion_timestamp_mask == 0) return std::nullopt;
  AdapterClock clock;
  clock.context_ = port.context.get();
  clock.clock_ = TickClock(limits.hca_core_clock, limits.completion_timestamp_mask);
  return clock.follow() ? std::optional(clock) : std::nullopt;
}

// The quickest of a few readings counts, as the thread may be preempted between the clocks.
bool AdapterClock::follow() {
  uint64_t ticks = 0;
  Duration steady = 0, quickest = kForever;
  Time wall = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    const Duration before = steady_clock();
    const Time now = wall_clock();
    if (ibv_query_rt_values_ex(context_, &values) != 0) return false;
    const Duration took = steady_clock() - before;
    if (took >= quickest) continue;
    quickest = took;
    ticks = static_cast<uint64_t>(values.raw_clock.tv_sec * kSecond + values.raw_clock.tv_nsec);
    steady = before + took / 2;
    wall = now + took / 2;
  }
  clock_.observe(ticks, steady, wall);
  return true;
}

}  // namespace mcscope::capture::verbs
