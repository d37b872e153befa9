#include "analyzer/align/segment_finder.hpp"

#include <algorithm>

#include "analyzer/align/log_search.hpp"

namespace mcscope::analyzer {

SegmentFinder::SegmentFinder(const ArrivalLog& witness, const Clock& clock)
    : clock_(&clock), arrivals_(witness) {
  constexpr size_t kSampled = 64;
  std::vector<uint32_t> heads;
  std::vector<uint32_t> bodies;
  for (uint64_t index = 0; index < arrivals_.size() && heads.size() < kSampled; ++index) {
    if (arrivals_.at(index).continues_packet()) continue;
    heads.push_back(arrivals_.at(index).head);
    bodies.push_back(arrivals_.at(index).body);
  }
  const auto mostly_differ = [](std::vector<uint32_t>& values) {
    std::ranges::sort(values);
    return (std::unique(values.begin(), values.end()) - values.begin()) * 2 > std::ssize(values);
  };
  heads_differ_ = mostly_differ(heads);
  bodies_differ_ = mostly_differ(bodies);
}

std::optional<SegmentFinder::Found> SegmentFinder::find(const Arrival& datagram, Time time,
                                                        const Arrival* next) {
  constexpr uint64_t kAhead = 192;
  constexpr uint64_t kBehind = 64;
  if (!std::exchange(in_step_, false))
    next_ =
        first_from(arrivals_, *clock_,
                   time + std::min<Duration>(lag_, 0) - 2 * clock_->uncertainty - 100 * kMicrosecond, next_);
  const bool can_be_sure = bodies_differ_ || datagram.ip_id != 0 || (datagram.flags & Arrival::kSummed) != 0;
  const uint64_t ahead = std::min(kAhead, arrivals_.size() - next_);
  std::optional<uint64_t> guess;
  std::optional<Found> found;
  uint64_t index = 0;
  for (uint64_t step = 0;
       step < ahead + std::min(next_, kBehind) && !(found && (found->sure || !can_be_sure)); ++step) {
    index = step < ahead ? next_ + step : next_ - 1 - (step - ahead);
    found = try_at(index, datagram, next);
    if (found && !guess) guess = index;
  }
  if (!guess) return std::nullopt;
  if (!found || !found->sure) found = try_at(index = *guess, datagram, next);
  if (index >= next_ && (found->sure || !can_be_sure)) {
    in_step_ = true;
    next_ = found->whole || !found->sure ? end_ : index + 1;
    lag_ = clock_->to_common(found->first.time) - time;
  }
  return found;
}

std::optional<SegmentFinder::Found> SegmentFinder::try_at(uint64_t index, const Arrival& datagram,
                                                          const Arrival* next) {
  if (arrivals_.at(index).continues_packet() || !same_start(datagram, arrivals_.at(index)))
    return std::nullopt;
  Found found{arrivals_[index]};
  const Arrival& first = found.first;
  const bool distinct = starts_differ(datagram, first);
  found.sure = distinct || (datagram.ip_id != 0 && datagram.ip_id == first.ip_id);
  end_ = index + 1;
  if (first.length >= datagram.length) {
    found.sure = found.sure ||
                 ((datagram.flags & first.flags & Arrival::kSummed) != 0 && same_content(datagram, first));
    return found;
  }

  segments_.clear();
  uint32_t length = 0;
  uint64_t sum = 0;
  uint32_t summed = datagram.flags & Arrival::kSummed;
  bool ids_count = datagram.ip_id != 0;
  const auto is_segment = [&](const Arrival& arrival) {
    const auto repeated = [&](const Arrival& segment) {
      return same_content(segment, arrival) &&
             (bodies_differ_ || (segment.ip_id == arrival.ip_id && arrival.ip_id != 0));
    };
    return !arrival.continues_packet() && std::ranges::none_of(segments_, repeated);
  };
  for (; index < arrivals_.size() && length < datagram.length; ++index) {
    const Arrival segment = arrivals_[index];
    if (!is_segment(segment)) continue;
    if (segment.length != std::min<uint32_t>(first.length, datagram.length - length) || segment.length == 0)
      return found;
    sum += uint64_t{segment.sum()} << (length % 2 * 8);
    summed &= segment.flags;
    ids_count = ids_count && segment.ip_id == static_cast<uint16_t>(datagram.ip_id + segments_.size());
    length += segment.length;
    segments_.push_back(segment);
  }
  found.fits = length == datagram.length && (summed == 0 || sum % 0xffff == datagram.sum());
  if (!found.fits) return found;
  end_ = index;
  while (index < arrivals_.size() && !is_segment(arrivals_[index])) ++index;
  const bool followed = next != nullptr && index < arrivals_.size() &&
                        starts_differ(*next, arrivals_.at(index)) && same_start(*next, arrivals_.at(index));
  found.whole = summed != 0 || ids_count || (distinct && followed);
  found.sure = found.sure || found.whole;
  return found;
}

}  // namespace mcscope::analyzer
