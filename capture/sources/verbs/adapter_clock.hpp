#pragma once

#include "capture/sources/tick_clock.hpp"
#include "capture/sources/verbs/port.hpp"

namespace mcscope::capture::verbs {

// Keeps a TickClock in step with an adapter.
class AdapterClock {
 public:
  // Nothing unless the adapter stamps completions and lets us read its clock.
  static std::optional<AdapterClock> open(const Port& port);

  Time time_of(uint64_t ticks) const { return clock_.time_of(ticks); }
  // Call it several times a second. Returns whether the adapter's clock could be read.
  bool follow();

 private:
  ibv_context* context_ = nullptr;
  TickClock clock_;
};

}  // namespace mcscope::capture::verbs
