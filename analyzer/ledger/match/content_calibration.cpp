// Before any matching: which log should lead, and which fields of the others can be compared with it.
#include <algorithm>

#include "analyzer/align/log_search.hpp"
#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {

ContentCursor::Rank ContentCursor::rank(bool poor) {
  const ArrivalLog& log = input_->logs.places[log_].log;
  int role = input_->at_sender(log_) ? 1 : 2;
  if (sends_ || completions_) role = sends_ ? 0 : 3;
  const bool disordered = sees_ip_ids_ && log.ip_ids_back > 0 && log.ip_ids_back * 4 < size_;
  return {role, poor, disordered, !sees_ip_ids_ && log.repeats > 0 && has_quick_repeats(),
          -static_cast<int64_t>(size_)};
}

bool ContentCursor::has_quick_repeats() {
  const Duration spacing = (time_ahead(size_ - 1) - time_ahead(0)) / static_cast<Duration>(size_);
  Arrival last = arrivals_[0];
  for (uint64_t i = 1; i < size_; ++i) {
    const Arrival arrival = arrivals_[i];
    if (arrival.time - last.time < spacing / 4 && same_content(arrival, last)) return true;
    last = arrival;
  }
  return false;
}

IntactFields ContentCursor::calibrate(const ContentCursor& leader) {
  constexpr uint64_t kProbes = 6;
  constexpr uint64_t kReach = 256;
  const ArrivalLog& own = input_->logs.places[log_].log;
  const ArrivalLog& theirs = input_->logs.places[leader.log_].log;
  const Clock& their_clock = input_->clock(leader.log_);
  const bool ip_ids = sees_ip_ids_ && leader.sees_ip_ids_;
  const bool sums = own.summed != 0 && theirs.summed != 0;
  IntactFields intact{.ip_ids = ip_ids};
  ArrivalReader others(theirs);
  const uint64_t begin =
      ip_ids || sums ? first_from(arrivals_, input_->clock(log_), their_clock.to_common(theirs.when.from))
                     : size_;
  const uint64_t end = ip_ids || sums
                           ? first_from(arrivals_, input_->clock(log_),
                                        their_clock.to_common(theirs.when.to) + kMillisecond, begin)
                           : size_;
  // Of the probes whose payload starts alike at the leader, how many are there with the same field, too.
  int found = 0;
  int same_id = 0;
  int summed = 0;
  int same_sum = 0;
  uint64_t near = 0;
  const auto probe = [&](uint64_t index) {
    Arrival arrival = arrival_at(index);
    if (arrival.is_inner_segment()) return;
    const bool has_sum =
        sums && (std::exchange(arrival.flags, arrival.flags & ~Arrival::kSummed) & Arrival::kSummed) != 0;
    near = first_from(others, their_clock, arrival.time - slack_, near);
    bool any = false;
    bool id = false;
    bool sum = false;
    for (uint64_t step = 0; step < 2 * kReach && !((id || !ip_ids) && (sum || !has_sum) && any); ++step) {
      const uint64_t at = step < kReach ? near + step : near - 1 - (step - kReach);
      if (at >= theirs.size()) step = step < kReach ? kReach - 1 : 2 * kReach;
      if (at >= theirs.size() || others.at(at).is_inner_segment() || !same_content(arrival, others.at(at)))
        continue;
      const Arrival& other = others.at(at);
      any = true;
      id = id || other.ip_id == arrival.ip_id;
      sum = sum || (other.flags & Arrival::kSummed) == 0 || other.sum() == arrival.sum();
    }
    found += any;
    same_id += id;
    summed += any && has_sum;
    same_sum += has_sum && sum;
  };
  // In three places, since the clocks may be wrong about where the leader begins.
  const uint64_t stride = std::max<uint64_t>((end - begin) / 3, 2 * kProbes);
  for (uint64_t from = begin; from < end; from += stride) {
    const int before = found;
    for (uint64_t index = from; index < std::min(end, from + kReach / 4) && found - before < int{kProbes};
         ++index)
      probe(index);
  }
  // Among equal payloads, a probe that the leader lost is found with another's fields.
  const bool distinct = theirs.repeats * 100 <= theirs.size() && own.repeats * 100 <= own.size();
  intact.ip_ids = ip_ids && same_id * (distinct ? 4 : 12) >= found * 3;
  intact.sums = same_sum * 4 >= summed;
  compares_ip_ids_ = intact.ip_ids;
  if (!intact.sums) kept_flags_ = static_cast<uint8_t>(~Arrival::kSummed);
  return intact;
}

}  // namespace mcscope::analyzer
