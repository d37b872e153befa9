#include "analyzer/digest/staging.hpp"

#include <numeric>

#include "base/prefetch.hpp"

namespace mcscope::analyzer {

[[gnu::noinline, gnu::flatten]] void Staging::flush() {
  constexpr size_t kAhead = 32;
  if (arrivals_.empty()) return;
  ends_.assign(logs_.size(), 0);
  for (const uint32_t owner : owners_) ++ends_[owner >> 1];
  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), 0U);
  order_.resize(owners_.size());
  for (uint32_t index = 0; index < owners_.size(); ++index)
    order_[ends_[owners_[index] >> 1]++] = index << 1 | (owners_[index] & 1);
  for (size_t log = 0, next = 0; log < logs_.size(); ++log) {
    if (log + 6 < logs_.size()) prefetch_whole(*logs_[log + 6]);
    if (log + 3 < logs_.size()) logs_[log + 3]->prefetch_end();
    ArrivalLog& own = *logs_[log];
    for (; next < ends_[log]; ++next) {
      __builtin_prefetch(&arrivals_[order_[std::min(next + kAhead, order_.size() - 1)] >> 1]);
      own.good_icrcs += order_[next] & 1;
      own.add(arrivals_[order_[next] >> 1]);
    }
  }
  arrivals_.clear();
  owners_.clear();
}

}  // namespace mcscope::analyzer
