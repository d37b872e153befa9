#include "analyzer/core/timing.hpp"

#include <fmt/core.h>

#include <array>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/ledger.hpp"

namespace mcscope::analyzer {

const DelayPercentiles* delay_of(const Stream& stream, const Row& row) {
  if (const Feed::AtPlace* at = stream.feed ? stream.feed->at(row.place) : nullptr;
      at != nullptr && at->delay)
    return &*at->delay;
  return row.timing && row.timing->delay ? &*row.timing->delay : nullptr;
}

std::string bit_rate_text(double bits_per_second) {
  constexpr std::array kUnits{"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"};
  size_t unit = 0;
  for (; bits_per_second >= 999.5 && unit + 1 < kUnits.size(); ++unit) bits_per_second /= 1000;
  return fmt::format("{:.3g} {}", bits_per_second, kUnits[unit]);
}

void DelaySampler::keep(Time time, Duration delay) {
  constexpr size_t kMostKept = 4096;
  kept_.emplace_back(time, delay);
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
  std::vector<Duration> sorted;
  std::vector<std::pair<Time, Duration>> course;
  const Duration stretch = (kept_.back().first - kept_.front().first) / 100;
  for (const auto& [time, delay] : kept_) {
    sorted.push_back(delay);
    if (course.empty() || (time - course.back().first > stretch && course.size() < 100))
      course.emplace_back(time, 0);
    course.back().second = std::max(course.back().second, delay - least_);
  }
  std::ranges::sort(sorted);
  const auto at = [&](size_t percent) { return sorted[(sorted.size() * percent + 99) / 100 - 1] - least_; };
  return DelayPercentiles{at(50), at(90), at(99), most_ - least_, std::move(course)};
}

}  // namespace mcscope::analyzer
