#pragma once

#include <cstdint>

namespace mcscope::analyzer {

// As std::partition_point, but over indexes: the first from `low` on that is not `before`, or `high`.
template <class Before>
uint64_t partition_index(uint64_t low, uint64_t high, Before before) {
  while (low < high) {
    const uint64_t middle = low + (high - low) / 2;
    if (before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace mcscope::analyzer
