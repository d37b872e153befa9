#include "analyzer/digest/digest.hpp"

#include <algorithm>

namespace mcscope::analyzer {

void ClockSampler::keep(uint64_t id, Arrival arrival) {
  samples_.push_back({id, arrival});
  while (samples_.size() >= kMost) {
    mask_ = mask_ << 1 | 1;
    std::erase_if(samples_, [&](const Sample& sample) { return (sample.id & mask_) != 0; });
  }
}

Interval Digest::watched() const { return start ? vouched : frames.with(vouched); }

}  // namespace mcscope::analyzer
