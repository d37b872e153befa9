#include "analyzer/ledger/match/steady.hpp"

#include <utility>

#include "analyzer/core/bisect.hpp"

namespace mcscope::analyzer {

uint64_t steady_end(ArrivalReader& arrivals, uint64_t index, uint64_t end, Arrival before, uint32_t step,
                    uint32_t bits) {
  const auto follows = [&](const Arrival& arrival) {
    return arrival.is_plain() && number_step(before.number, arrival.number, bits) == step &&
           arrival.marking == before.marking && arrival.time >= before.time;
  };
  while (index < end) {
    if (const Range* range = arrivals.range_at(index)) {
      if (range->step != step || !follows(range->at(index - range->index))) break;
      before = range->at(range->messages - 1);
      index = std::min(range->end(), end);
      continue;
    }
    for (const Arrival& arrival : arrivals.from(index, end)) {
      if (!follows(arrival)) return index;
      before.number = arrival.number;
      before.time = arrival.time;
      ++index;
    }
    if (arrivals.range_at(index) == nullptr) break;
  }
  return index;
}

uint64_t count_until(ArrivalReader& arrivals, uint64_t index, uint64_t count, const Clock& clock,
                     Time until) {
  const auto in_time = [&](uint64_t at) {
    const Range* range = arrivals.range_at(at);
    return clock.to_common(range != nullptr ? range->time_of(at - range->index) : arrivals.at(at).time) <=
           until;
  };
  if (count == 0 || in_time(index + count - 1)) return count;
  return partition_index(index, index + count - 1, in_time) - index;
}

uint64_t count_alike(ArrivalReader& a, uint64_t index_a, ArrivalReader& b, uint64_t index_b, uint64_t count) {
  for (uint64_t done = 0; done < count;) {
    const std::span<const Arrival> own = a.from(index_a + done, index_a + count);
    const std::span<const Arrival> other = b.from(index_b + done, index_b + done + own.size());
    for (size_t next = 0; next < other.size(); ++next, ++done) {
      if (!same_content(own[next], other[next])) return done;
    }
  }
  return count;
}

SteadyMessages::AtLog sum_steady(ArrivalReader& arrivals, const Arrival& first, uint64_t index,
                                 uint64_t count) {
  SteadyMessages::AtLog sum{.first_index = index - 1, .when = {first.time, first.time}};
  double times = 0;
  const auto add = [&](const Arrival& arrival) {
    const uint32_t length = arrival.continues_packet() ? 0 : arrival.length;
    sum.packets += !arrival.continues_packet();
    sum.bytes += length;
    sum.longest = std::max(sum.longest, length);
    sum.longest_pause = std::max(sum.longest_pause, arrival.time - std::exchange(sum.when.to, arrival.time));
    times += static_cast<double>(arrival.time - first.time);
  };
  add(first);
  sum.last_frame = first.at();
  for (const uint64_t end = index + count - 1; index < end;) {
    const Range* range = arrivals.range_at(index);
    if (range == nullptr) {
      const std::span<const Arrival> row = arrivals.from(index, end);
      std::ranges::for_each(row, add);
      sum.last_frame = row.back().at();
      index += row.size();
      continue;
    }
    const uint64_t from = index - range->index;
    const uint64_t to = (index = std::min(end, range->end())) - range->index;
    const Arrival last = range->at(to - 1);
    const Time start = range->time_of(from);
    sum.packets += range->packets_before(to) - range->packets_before(from);
    sum.bytes +=
        range->bytes_before(range->packets_before(to)) - range->bytes_before(range->packets_before(from));
    sum.longest = std::max<uint32_t>(sum.longest, last.length);
    sum.longest_pause =
        std::max({sum.longest_pause, start - sum.when.to, static_cast<Duration>(range->spacing())});
    sum.when.to = last.time;
    sum.last_frame = last.at();
    const Duration middle = start - first.time + (last.time - start) / 2;
    times += static_cast<double>(middle) * static_cast<double>(to - from);
  }
  sum.mean_time = first.time + static_cast<Duration>(times / static_cast<double>(count));
  return sum;
}

}  // namespace mcscope::analyzer
