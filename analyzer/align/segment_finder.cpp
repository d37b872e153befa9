#include "analyzer/align/segment_finder.hpp"

#include <algorithm>
#include <cmath>

#include "analyzer/align/log_search.hpp"
#include "wire/checksum.hpp"

namespace mcscope::analyzer {

Witness::Witness(TimedLog timed)
    : TimedLog(timed),
      heads_differ(mostly_differ(log, &Arrival::head)),
      bodies_differ(mostly_differ(log, &Arrival::body)) {}

SegmentFinder::SegmentFinder(const Witness& witness)
    : clock_(&witness.clock),
      arrivals_(witness.log),
      heads_differ_(witness.heads_differ),
      bodies_differ_(witness.bodies_differ) {}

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
  uint64_t in_order_end = next_ + ahead;  // the next datagram's place ends it
  const auto in_order = [&] { return index >= matched_end_ && index < in_order_end; };
  for (uint64_t step = 0;
       step < ahead + std::min(next_, kBehind) && !(found && (found->sure || !can_be_sure)); ++step) {
    index = step < ahead ? next_ + step : next_ - 1 - (step - ahead);
    if (skims_ && !in_order()) break;
    found = try_at(index, datagram, next, in_order());
    if (found && !guess) guess = index;
    if (!in_order()) continue;
    const Arrival& tried = arrivals_.at(index);
    weak_tries_ += tried.length < datagram.length && (tried.held != datagram.held || !bodies_differ_);
    if (index >= next_ && is_start_of(next, tried)) in_order_end = index + 1;
  }
  if (!guess) return std::nullopt;
  if (!found || !found->sure) {
    index = *guess;
    found = try_at(index, datagram, next, in_order());
  }
  if (index >= next_ && (found->sure || !can_be_sure)) {
    in_step_ = true;
    next_ = found->whole || !found->sure ? end_ : index + 1;
    matched_end_ = next_;
    lag_ = clock_->to_common(found->first.time) - time;
  }
  return found;
}

bool SegmentFinder::beyond_chance(uint64_t weak_finds) const {
  constexpr double kValues = 1 << 15;  // half of them, as they are not evenly spread
  constexpr double kOdds = 1e-3;
  const double expected = static_cast<double>(weak_tries_) / kValues;
  const auto found = static_cast<double>(weak_finds);
  // Chernoff's bound on the tail of a Poisson distribution.
  return found > expected && found - expected + found * std::log(expected / found) < std::log(kOdds);
}

std::optional<SegmentFinder::Found> SegmentFinder::try_at(uint64_t index, const Arrival& datagram,
                                                          const Arrival* next, bool in_order) {
  if (arrivals_.at(index).continues_packet() || !same_start(datagram, arrivals_.at(index)))
    return std::nullopt;
  Found found{arrivals_[index]};
  const Arrival& first = found.first;
  const bool distinct = starts_differ(datagram, first);
  const bool same_id = datagram.ip_id != 0 && datagram.ip_id == first.ip_id;
  // Among the hundreds that are tried for a lost datagram, 16 bits agree now and then.
  int signs = (!distinct ? 0 : first.held == datagram.held ? 2 : 1) + (same_id ? 1 : 0);
  found.weak = signs == 1 && first.length != datagram.length;
  found.sure = signs > 0 && (in_order || !found.weak);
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
  found.fits = length == datagram.length && (summed == 0 || sum % wire::kOnes == datagram.sum());
  if (!found.fits) return found;
  end_ = index;
  while (index < arrivals_.size() && !is_segment(arrivals_[index])) ++index;
  const bool followed = index < arrivals_.size() && is_start_of(next, arrivals_.at(index));
  signs += (summed != 0 ? 1 : 0) + (ids_count ? 1 : 0);
  const bool bracketed = in_order && followed && next->length == arrivals_.at(index).length;
  found.weak = signs == 1 && !bracketed;
  found.sure = signs > 0 && (in_order || !found.weak || followed);
  found.whole = found.sure && (summed != 0 || ids_count || (distinct && followed));
  return found;
}

}  // namespace mcscope::analyzer
