#include "analyzer/align/elided_pairs.hpp"

#include <absl/container/flat_hash_map.h>

namespace mcscope::analyzer {
namespace {

struct NumberProbe {
  Arrival own;
  uint32_t found = 0;
  Arrival other{};
};

// Both ends, an even choice, the anchors, and both sides of each pause, in which the clock may have been set.
absl::flat_hash_map<uint32_t, NumberProbe> probes_of(const ArrivalLog& log, uint32_t mask) {
  constexpr uint64_t kAtEachEnd = 64;
  constexpr size_t kMost = 2048;
  absl::flat_hash_map<uint32_t, NumberProbe> probes;
  ArrivalReader arrivals(log);
  const auto add = [&](uint64_t index) {
    const Arrival& arrival = arrivals.at(index);
    if (arrival.is_plain() && probes.size() < kMost)
      probes.try_emplace(arrival.number & mask, NumberProbe{arrival});
  };
  for (uint64_t index = 0; index < std::min(kAtEachEnd, log.size()); ++index)
    add(index), add(log.size() - 1 - index);
  for (uint64_t index = 0; index < log.size(); index += log.size() / 128 + 1) add(index);
  Time before = kForever;
  for (uint64_t index = 0; log.detail.elided && index < log.size(); ++index) {
    const Arrival arrival = arrivals[index];
    if (index != 0 && std::abs(arrival.time - before) > 100 * kMillisecond) add(index - 1), add(index);
    if (!arrival.is_elided()) add(index);
    if (const Range* range = arrivals.range_at(index)) index = range->end() - 1;
    before = arrivals.at(index).time;
  }
  return probes;
}

}  // namespace

std::vector<ClockPair> pair_by_numbers(const ArrivalLog& mine, const ArrivalLog& theirs, const Clock& clock) {
  // Further apart, the same numbers are more likely another day's than clocks are to be so wrong.
  constexpr Duration kMostUnproven = 6 * 3600 * kSecond;
  if (mine.number_bits == 0 || mine.number_bits != theirs.number_bits) return {};
  const uint32_t mask = UINT32_MAX >> (32 - std::min(mine.number_bits, 32U));
  auto probes = probes_of(mine, mask);
  const auto note = [](NumberProbe& probe, const Arrival& other) {
    // Not a mere copy.
    if (probe.found == 0 || other.time - probe.other.time > 10 * kMillisecond)
      ++probe.found, probe.other = other;
  };
  ArrivalReader arrivals(theirs);
  for (uint64_t index = 0; index < theirs.size(); ++index) {
    if (const Range* range = arrivals.range_at(index)) {
      for (auto& [number, probe] : probes) {
        const uint32_t distance = (number - range->first.number) & mask;
        if (distance < uint64_t{range->messages} * range->step && distance % range->step == 0)
          note(probe, range->at(distance / range->step));
      }
      index = range->end() - 1;
    } else if (const auto probe = probes.find(arrivals.at(index).number & mask);
               probe != probes.end() && arrivals.at(index).is_plain()) {
      note(probe->second, arrivals.at(index));
    }
  }
  std::vector<ClockPair> pairs;
  int agreement = 0;
  for (const auto& [number, probe] : probes) {
    if (probe.found > 1) return {};
    if (probe.found == 0) continue;
    if (!probe.own.is_elided() && !probe.other.is_elided())
      agreement += same_content(probe.own, probe.other) ? 1 : -1;
    pairs.push_back({probe.own.time, clock.to_common(probe.other.time) - probe.own.time});
  }
  std::ranges::sort(pairs, {}, [](const ClockPair& pair) { return std::pair(pair.local, pair.offset); });
  const bool unproven = agreement == 0 && !pairs.empty() && std::abs(pairs[0].offset) > kMostUnproven;
  return agreement < 0 || unproven ? std::vector<ClockPair>{} : pairs;
}

}  // namespace mcscope::analyzer
