// With thousands of streams, the end of each log is far from the cache when its next packet comes. So their
// arrivals wait here, and are then added one log after the other.
#pragma once

#include "analyzer/digest/arrival_log.hpp"

namespace mcscope::analyzer {

class Staging {
 public:
  // The number that commit() knows the log by.
  uint32_t enrol(ArrivalLog& log) {
    logs_.push_back(&log);
    return static_cast<uint32_t>(logs_.size() - 1);
  }
  // As a log's. `good_icrc` is counted in the log too.
  void* reserve() {
    if (arrivals_.size() == kRoom) flush();
    return &arrivals_.emplace_back();
  }
  void commit(uint32_t log, bool good_icrc) { owners_.push_back(log << 1 | uint32_t{good_icrc}); }
  void flush();

 private:
  static constexpr size_t kRoom = 1 << 17;

  std::vector<ArrivalLog*> logs_;
  std::vector<Arrival> arrivals_;
  std::vector<uint32_t> owners_;
  std::vector<uint32_t> ends_;   // by log, in `order_`
  std::vector<uint32_t> order_;  // indexes of the arrivals, by log
};

}  // namespace mcscope::analyzer
