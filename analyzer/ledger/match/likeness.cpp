#include "analyzer/ledger/match/likeness.hpp"

#include <algorithm>

namespace mcscope::analyzer {

ContentKey key_of(const MatchInput& input, std::span<const uint32_t> logs, IntactFields intact) {
  uint8_t cut = wire::Fingerprint::kBodyBytes;
  uint8_t held = 0;
  for (const uint32_t index : logs) {
    const ArrivalLog& log = input.logs.places[index].log;
    cut = std::min(cut, log.least_cut);
    held = std::max(held, log.most_held);
    intact.sums = intact.sums && log.summed == log.size();
    intact.ip_ids = intact.ip_ids && input.sees_ip_ids(index) && !input.logs.places[index].numbered;
  }
  return {.body = held <= cut,
          .head = cut >= wire::Fingerprint::kHeadBytes,
          .sum = intact.sums,
          .ip_id = intact.ip_ids};
}

ContentKey with_word_bits(ContentKey key, const MatchInput& input, std::span<const uint32_t> logs) {
  if (key.body || !key.head) return key;
  size_t words = 16;
  for (const uint32_t index : logs) {
    const ArrivalLog& log = input.logs.places[index].log;
    if ((ArrivalReader(log)[0].flags & Arrival::kHasWordBits) == 0) return key;
    words = std::min(words, (log.least_cut - wire::Fingerprint::kHeadBytes) / 4);
  }
  key.word_bits = static_cast<uint16_t>((1U << words) - 1);
  return key;
}

int variety_of(const ArrivalLog& log, const ContentKey& key, Among among) {
  std::array<uint64_t, static_cast<size_t>(Among::many)> values{};
  size_t count = 0;
  ArrivalReader arrivals(log);
  for (uint64_t index = 0; index < std::min<uint64_t>(log.size(), 1024) && count < static_cast<size_t>(among);
       ++index) {
    if (!arrivals.at(index).is_inner_segment()) values[count++] = key.of(arrivals.at(index));
  }
  const std::span taken(values.data(), count);
  std::ranges::sort(taken);
  const size_t distinct = std::unique(taken.begin(), taken.end()) - taken.begin();
  return count == 0 ? 0 : static_cast<int>(100 * distinct / count);
}

}  // namespace mcscope::analyzer
