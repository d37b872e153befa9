#pragma once

#include "capture/verbs/port.hpp"

namespace mcscope::capture::verbs {

// Maps the adapter's free-running ticks onto the system clock, which stamps all else in the file. The
// adapter's own idea of the time of day is right only where somebody runs PTP.
class AdapterClock {
 public:
  // Nothing unless the adapter stamps completions and lets us read its clock.
  static std::optional<AdapterClock> open(const Port& port);

  Time time_of(uint64_t ticks) const {
    return anchor_.time + static_cast<Duration>(static_cast<double>(since_anchor(ticks)) * tick_length_);
  }
  // Steers towards the system clock without jumping, unless that clock did. Call it several times a second.
  void follow();

 private:
  struct Reading {
    uint64_t ticks = 0;
    Time time = 0;
  };

  std::optional<Reading> read() const;
  int64_t since_anchor(uint64_t ticks) const {
    return static_cast<int64_t>((ticks - anchor_.ticks) << unused_bits_) >> unused_bits_;
  }

  ibv_context* context_ = nullptr;
  int unused_bits_ = 0;  // mlx4's counter wraps at 48 bits
  double nominal_tick_length_ = 0;
  double tick_length_ = 0;
  Reading anchor_;
  Time read_at_ = 0;
};

}  // namespace mcscope::capture::verbs
