#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// What the clock of the `collect` that started this recording showed at the record's time.
struct CollectorClock {
  static constexpr uint16_t kType = 8;
  static constexpr std::string_view kName = "collector_clock";

  uint64_t run = 0;  // random, and the same at all its hosts
  Duration elapsed = 0;
  Duration doubt = 0;  // how far `elapsed` may be off, either way

  void fields(FieldVisitor& visit) {
    visit(1, "run", run), visit(2, "elapsed", elapsed), visit(3, "doubt", doubt);
  }
};

}  // namespace mcscope::wire
