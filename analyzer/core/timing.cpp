#include "analyzer/core/timing.hpp"

namespace mcscope::analyzer {

void DelaySampler::keep(Duration delay) {
  constexpr size_t kMostKept = 4096;
  kept_.push_back(delay);
  if (kept_.size() >= kMostKept) thin();
  // Uneven strides, so that they do not fall in step with a sender's bursts.
  until_next_ = stride_ / 2 + 1 + static_cast<uint32_t>(kept_.size() * 2'654'435'761U >> 8) % stride_;
}

void DelaySampler::thin() {
  size_t used = 0;
  for (size_t at = 0; at + 1 < kept_.size(); at += 2)
    kept_[used++] = kept_[at + (at * 2'654'435'761U >> 16 & 1)];
  kept_.resize(used);
  stride_ = std::min(stride_ * 2, 1U << 30);
}

void DelaySampler::merge(const DelaySampler& other) {
  if (other.kept_.empty()) return;
  least_ = std::min(least_, other.least_);
  most_ = std::max(most_, other.most_);
  while (stride_ < other.stride_) thin();
  for (size_t at = 0; at < other.kept_.size(); at += stride_ / other.stride_)
    kept_.push_back(other.kept_[at]);
  while (kept_.size() > 8192) thin();
}

std::optional<DelayPercentiles> DelaySampler::percentiles() const {
  if (kept_.size() < 10 || least_ == most_) return std::nullopt;
  std::vector<Duration> sorted = kept_;
  std::ranges::sort(sorted);
  const auto at = [&](size_t percent) { return sorted[(sorted.size() * percent + 99) / 100 - 1] - least_; };
  return DelayPercentiles{at(50), at(90), at(99), most_ - least_};
}

}  // namespace mcscope::analyzer
