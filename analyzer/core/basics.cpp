#include "analyzer/core/basics.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

auto first_ending_from(const std::vector<Interval>& intervals, Time time) {
  return std::partition_point(intervals.begin(), intervals.end(),
                              [&](const Interval& held) { return held.to < time; });
}

}  // namespace

void IntervalSet::add(Interval interval) {
  if (interval.to < interval.from) return;
  const auto first = first_ending_from(intervals_, interval.from);
  auto last = first;
  for (; last != intervals_.end() && last->from <= interval.to; ++last) interval = interval.with(*last);
  intervals_.insert(intervals_.erase(first, last), interval);
}

bool IntervalSet::overlaps(const Interval& interval) const {
  const auto found = first_ending_from(intervals_, interval.from);
  return found != intervals_.end() && found->from <= interval.to;
}

bool IntervalSet::covers(const Interval& interval) const {
  const auto found = first_ending_from(intervals_, interval.to);
  return found != intervals_.end() && found->from <= interval.from;
}

}  // namespace mcscope::analyzer
