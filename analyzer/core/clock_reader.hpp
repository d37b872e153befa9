// Clock::to_common for many times in a row: it remembers between which knots the last one lay.
#pragma once

#include <algorithm>

#include "analyzer/core/point.hpp"
#include "analyzer/core/time_bounds.hpp"

namespace mcscope::analyzer {

class ClockReader {
 public:
  explicit ClockReader(const Clock& clock) : clock_(&clock) {}

  [[gnu::always_inline]] Time to_common(Time local) {
    if (local < begin_ || local >= end_) [[unlikely]] {
      if (clock_->knots.size() < 2) return clock_->to_common(local);
      if (local <= kAlways || local >= kForever) return local;
      move_to(local);
    }
    const double moved = std::clamp(slope_ * static_cast<double>(local - from_.local), -1e17, 1e17);
    return std::clamp(local + from_.offset + static_cast<Duration>(moved), kEarliestCommon, kForever - 1);
  }

 private:
  [[gnu::noinline]] void move_to(Time local) {
    const std::vector<Clock::Knot>& knots = clock_->knots;
    const auto next = std::partition_point(knots.begin() + 1, knots.end() - 1,
                                           [&](const Clock::Knot& knot) { return knot.local <= local; });
    from_ = next[-1];
    slope_ =
        static_cast<double>(next->offset - from_.offset) / static_cast<double>(next->local - from_.local);
    begin_ = next == knots.begin() + 1 ? kAlways + 1 : from_.local;
    end_ = next == knots.end() - 1 ? kForever : next->local;
  }

  const Clock* clock_;
  Time begin_ = 0;
  Time end_ = 0;
  Clock::Knot from_{};
  double slope_ = 0;
};

}  // namespace mcscope::analyzer
