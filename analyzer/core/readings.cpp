#include "analyzer/core/readings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

long double sum_of_counts(const Readout& reading) {
  long double sum = 0;
  for (const auto& [name, count] : reading.counts) sum += static_cast<long double>(count.value);
  return sum;
}

// By their times; else as one text has them, with what it quotes first; else so that the counters rise.
void put_in_order(std::vector<Readout>& readings) {
  const auto in_first_input = [&](const Readout& each) { return each.at.input == readings[0].at.input; };
  if (std::ranges::all_of(readings, [](const Readout& each) { return each.time.has_value(); })) {
    std::ranges::stable_sort(readings, {},
                             [](const Readout& each) { return each.time.value_or(PastedTime{}).time; });
  } else if (std::ranges::all_of(readings, in_first_input)) {
    std::ranges::stable_sort(readings, {},
                             [](const Readout& each) { return std::pair(-each.quoted, each.at); });
  } else {
    std::ranges::stable_sort(readings, {}, sum_of_counts);
  }
}

std::optional<Duration> time_between(const Readout& before, const Readout& after) {
  if (!before.time || !after.time || after.time->time <= before.time->time) return std::nullopt;
  return after.time->time - before.time->time;
}

// A reading that is quoted twice must not pass for proof that the counters stand still.
bool is_same_reading(const Readout& before, const Readout& after) {
  return !time_between(before, after) && std::ranges::all_of(after.counts, [&](const auto& entry) {
    const auto earlier = before.counts.find(entry.first);
    return earlier == before.counts.end() || earlier->second.value == entry.second.value ||
           (entry.second.may_be_cut && entry.second.value < earlier->second.value);
  });
}

bool can_follow(const Readout& before, const Readout& after) {
  return std::ranges::equal(before.counts, after.counts, [](const auto& one, const auto& other) {
    return one.first == other.first && (one.second.value <= other.second.value || other.second.may_be_cut);
  });
}

using CounterValues = std::vector<std::pair<const Readout*, Readout::Count>>;

void add_changes(const std::string& counter, const CounterValues& values,
                 std::vector<CounterChange>& changes) {
  using Basis = CounterChange::Basis;
  const size_t first = changes.size();
  for (size_t later = 1; later < values.size(); ++later) {
    const auto& [earlier_reading, before] = values[later - 1];
    const auto& [reading, after] = values[later];
    // Counters never wrap, so one that falls was cleared, and all that it holds is new.
    const bool cleared = after.value < before.value;
    const uint64_t amount = cleared ? after.value : after.value - before.value;
    if (amount == 0) continue;
    CounterChange change{.counter = counter,
                         .amount = amount,
                         .at_least = cleared || after.full,
                         .took = time_between(*earlier_reading, *reading),
                         .at = after.at};
    const PastedTime end = reading->time.value_or(PastedTime{});
    if (change.took && end.zoned) change.when = Interval{end.time - *change.took, end.time};
    const auto &start = values.front().first->time, &finish = values.back().first->time;
    if (change.when && start && finish) change.watched = {start->time, finish->time};
    changes.push_back(std::move(change));
  }
  const Readout::Count& last = values.back().second;
  if (changes.size() != first || last.value == 0 || (values.size() > 1 && !last.full)) return;
  changes.push_back({.counter = counter,
                     .basis = values.size() > 1 ? Basis::stuck : Basis::total,
                     .amount = last.value,
                     .at_least = last.full,
                     .at = last.at});
}

}  // namespace

std::vector<CounterChange> changes_in(std::vector<Readout> readings) {
  put_in_order(readings);
  std::map<std::string, CounterValues> by_counter;
  for (size_t index = 0; index < readings.size(); ++index) {
    const bool repeated = index > 0 && is_same_reading(readings[index - 1], readings[index]);
    for (const auto& [name, count] : readings[index].counts) {
      CounterValues& values = by_counter[name];
      if (values.empty() || !(repeated || (count.may_be_cut && count.value < values.back().second.value)))
        values.emplace_back(&readings[index], count);
    }
  }
  std::vector<CounterChange> changes;
  for (const auto& [name, values] : by_counter) add_changes(name, values, changes);
  return changes;
}

std::vector<std::vector<Readout>> series_among(std::vector<Readout> readings) {
  constexpr size_t kMostTried = 64;
  put_in_order(readings);
  std::vector<std::vector<Readout>> series;
  for (Readout& reading : readings) {
    const auto from = series.end() - static_cast<ptrdiff_t>(std::min(series.size(), kMostTried));
    auto found =
        std::find_if(from, series.end(), [&](const auto& each) { return can_follow(each.back(), reading); });
    if (found == series.end()) found = series.emplace(found);
    found->push_back(std::move(reading));
  }
  return series;
}

Interval with_slack(Interval when) {
  constexpr Duration kSlack = 20 * kMillisecond;
  return {when.from - kSlack, when.to + kSlack};
}

std::string pace_text(uint64_t amount, std::optional<Duration> took) {
  if (!took || *took <= 0) return {};
  const double rate = static_cast<double>(amount) * kSecond / static_cast<double>(*took);
  const bool whole = rate >= 100 && rate < 1e18;
  return fmt::format(
      " in {}, {} a second", duration_text(*took),
      whole ? grouped(static_cast<uint64_t>(std::llround(rate))) : fmt::format("{:.3g}", rate));
}

}  // namespace mcscope::analyzer
