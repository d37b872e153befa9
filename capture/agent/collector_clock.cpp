#include "capture/agent/collector_clock.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <random>

#include "base/text.hpp"
#include "capture/os/clock.hpp"
#include "wire/events/collector_clock.hpp"

namespace mcscope::capture {

std::string collector_clock_answer() {
  static const uint32_t run = std::random_device()();
  static const Time began = steady_clock();
  return fmt::format("{} {}", run, steady_clock() - began);
}

void record_collector_clock(Recorder& recorder) {
  constexpr Duration kLongestStart = 600 * kSecond;
  const char* text = std::getenv(kCollectorClockVariable);
  std::vector<int64_t> numbers;
  for (const std::string_view word : split(text != nullptr ? text : "", ' ')) {
    const auto number = parse_number(word);
    if (!number || *number > static_cast<uint64_t>(kForever)) return;
    numbers.push_back(static_cast<int64_t>(*number));
  }
  if (numbers.size() != 4) return;
  const Time asked = numbers[0], answered = numbers[3], now = wall_clock();
  if (answered < asked || now < answered || now - asked > kLongestStart) return;
  const Duration doubt = (answered - asked) / 2;
  recorder.record(now, wire::CollectorClock{.run = static_cast<uint64_t>(numbers[1]),
                                            .elapsed = numbers[2] + now - (asked + doubt),
                                            .doubt = doubt});
}

}  // namespace mcscope::capture
