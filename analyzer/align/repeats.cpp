#include "analyzer/align/repeats.hpp"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <span>

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {
namespace {

using Samples = std::vector<ClockSampler::Sample>;

constexpr uint8_t kNoFirstSend =
    Arrival::kContinuation | Arrival::kAnnouncement | Arrival::kRepair | Arrival::kOutside;

Duration median_of(std::vector<Duration> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

Duration median_change(const std::vector<Duration>& values) {
  std::vector<Duration> changes;
  for (size_t i = 1; i < values.size(); ++i) changes.push_back(std::abs(values[i] - values[i - 1]));
  return median_of(std::move(changes));
}

// All copies of some messages, by message and time.
Samples sampled_copies(const ArrivalLog& log) {
  const bool bodies = log.most_held <= log.least_cut;
  const bool heads = log.least_cut >= wire::Fingerprint::kHeadBytes;
  const bool sums = log.summed == log.size();
  ClockSampler sampler;
  ArrivalReader arrivals(log);
  for (uint64_t index = 0; index < log.size(); ++index) {
    const Arrival& arrival = arrivals.at(index);
    if ((arrival.flags & kNoFirstSend) != 0) continue;
    const uint64_t start = bodies ? arrival.body : heads ? arrival.head : 0;
    const uint64_t label =
        log.number_bits != 0 ? arrival.number : uint64_t{sums ? arrival.sum() : 0U} << 16 | arrival.ip_id;
    sampler.offer(mix(start << 16 | arrival.length, label), arrival);
  }
  Samples samples = sampler.samples();
  std::ranges::sort(samples, {}, [](const auto& one) { return std::pair(one.id, one.arrival.time); });
  return samples;
}

// Otherwise messages are equal by chance, as where they differ only in their lengths or past the snap length.
bool tells_messages_apart(const ArrivalLog& log, const Samples& samples) {
  if (log.number_bits != 0 || log.summed == log.size() || log.ip_ids_changed * 64 > log.size()) return true;
  absl::flat_hash_set<uint64_t> messages;
  absl::flat_hash_set<uint32_t> starts;
  for (const auto& [id, arrival] : samples) {
    messages.insert(id);
    starts.insert(arrival.body);
  }
  return starts.size() * 2 > messages.size();
}

void count_copies(std::span<const ClockSampler::Sample> copies, const ArrivalLog& log, Repeats& repeats) {
  const Arrival& first = copies[0].arrival;
  const Marking& way = log.markings[first.marking].marking;
  size_t by_that_way = 0;
  bool cut_differently = false;
  bool other_hop_limit = false;
  for (const auto& [id, copy] : copies) {
    const Marking& its = log.markings[copy.marking].marking;
    if (differing_vantage(way, its)) continue;
    ++by_that_way;
    cut_differently |= copy.held != first.held;
    other_hop_limit |= its.hop_limit != way.hop_limit;
  }
  ++repeats.repeated;
  repeats.by_one_way += by_that_way > 1;
  repeats.thrice += by_that_way > 2;
  repeats.cut_differently += cut_differently;
  repeats.other_hop_limit += other_hop_limit;
  repeats.same_ip_id += first.ip_id != 0 && first.ip_id == copies[1].arrival.ip_id;
}

}  // namespace

Repeats count_repeats(const ArrivalLog& log) {
  constexpr ptrdiff_t kStorm = 64;
  if (log.number_bits != 0 && log.numbers_back == 0) return {};
  const Samples samples = sampled_copies(log);
  if (!tells_messages_apart(log, samples)) return {};
  Repeats repeats;
  std::vector<Time> singles;
  std::vector<Interval> repeated;
  Time first_repeat = kForever;
  for (auto first = samples.begin(), end = first; first != samples.end(); first = end) {
    end = std::find_if(first, samples.end(), [&](const auto& one) { return one.id != first->id; });
    if (end - first == 1) {
      singles.push_back(first->arrival.time);
    } else if (end - first < kStorm) {
      count_copies({first, end}, log, repeats);
      repeated.push_back({first->arrival.time, end[-1].arrival.time});
      first_repeat = std::min(first_repeat, first[1].arrival.time);
    }
  }
  repeats.messages = singles.size() + repeated.size();
  if (repeated.empty()) return repeats;
  std::ranges::sort(repeated, {}, &Interval::from);
  std::vector<Duration> gaps;
  for (const Interval& copies : repeated) {
    gaps.push_back(copies.to - copies.from);
    repeats.interleaved += copies.from > first_repeat;
  }
  repeats.gap_change = median_change(gaps);
  repeats.gap = median_of(std::move(gaps));
  const Interval amid{repeated.front().from, repeated.back().from};
  for (const Time time : singles) ++(amid.contains(time) ? repeats.single_amid : repeats.single_at_ends);
  return repeats;
}

bool may_repeat_most(const ArrivalLog& log) {
  return log.number_bits == 0 || log.numbers_retraced * 16 >= log.size();
}

Duration unevenness_of(const ArrivalLog& log) {
  constexpr uint64_t kLookedAt = 256;
  std::vector<Duration> pauses;
  ArrivalReader arrivals(log);
  for (uint64_t index = 1; index < std::min(log.size(), kLookedAt); ++index) {
    if (!arrivals[index].continues_packet())
      pauses.push_back(arrivals[index].time - arrivals[index - 1].time);
  }
  return median_change(pauses);
}

}  // namespace mcscope::analyzer
