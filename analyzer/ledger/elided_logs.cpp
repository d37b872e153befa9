#include "analyzer/ledger/elided_logs.hpp"

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

namespace mcscope::analyzer {
namespace {

// By block. A log that has its content gives them itself.
absl::flat_hash_map<uint32_t, ContentCheck> checks_of(const ArrivalLog& log, uint8_t shift) {
  absl::flat_hash_map<uint32_t, ContentCheck> blocks;
  if (log.detail.elided) {
    for (const ContentCheck& part : log.checks())
      blocks.try_emplace(part.block >> (shift - part.shift), ContentCheck{part.time}).first->second.add(part);
    return blocks;
  }
  ArrivalReader arrivals(log);
  for (uint64_t index = 0; index < log.size(); ++index) {
    const Arrival& arrival = arrivals.at(index);
    ContentCheck& check =
        blocks.try_emplace(arrival.number >> shift, ContentCheck{arrival.time}).first->second;
    check.add(arrival);
    if (log.detail.coarseness > 1) check.held = std::min<uint8_t>(check.held, wire::Fingerprint::kHeadBytes);
  }
  return blocks;
}

bool differ(const ContentCheck& a, const ContentCheck& b) {
  const uint8_t held = std::min(a.held, b.held);
  return (a.held == b.held && held != wire::Fingerprint::kHeadBytes && a.bodies != b.bodies) ||
         (held >= wire::Fingerprint::kHeadBytes && a.heads != b.heads);
}

// Two places that got the very same PSNs of a block at the same time, with other payloads.
std::optional<std::pair<PlaceId, PlaceId>> differing_places(const Analysis& analysis,
                                                            const StreamLogs& logs) {
  uint8_t shift = 0;
  for (const PlaceLog& entry : logs.places) {
    for (const ContentCheck& check : entry.log.checks()) shift = std::max(shift, check.shift);
  }
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, std::pair<PlaceId, ContentCheck>> fullest;
  for (const PlaceLog& entry : logs.places) {
    if (!entry.numbered) continue;
    const Clock& clock = analysis.point_of(entry.place).clock;
    for (auto [block, check] : checks_of(entry.log, shift)) {
      check.time = clock.to_common(check.time);
      auto& [place, known] = fullest.try_emplace({block, check.numbers}, entry.place, check).first->second;
      // The numbers come round again after 16 million messages.
      const bool together = analysis.point_of(place).clock.domain == clock.domain &&
                            std::abs(known.time - check.time) < kSecond;
      if (together && differ(known, check)) return std::pair(place, entry.place);
      if (check.held > known.held) place = entry.place, known = check;
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<OpenQuestion> ask_about_elided_logs(const Analysis& analysis,
                                                const std::vector<StreamLogs>& logs) {
  const std::string remedy = "make the digests with --every-message, or analyse the captures";
  std::optional<OpenQuestion> unmatched;
  std::optional<OpenQuestion> differing;
  for (StreamId id = 0; id < logs.size(); ++id) {
    if (!logs[id].has_elided_log()) continue;
    const Stream& stream = analysis.streams[id];
    const auto unnumbered = std::ranges::find(logs[id].places, false, &PlaceLog::numbered);
    if (!unmatched && unnumbered != logs[id].places.end()) {
      unmatched = {fmt::format("a digest keeps only the numbers of the messages to {}, and {} shows none",
                               group_text(stream), analysis.place_name(unnumbered->place)),
                   remedy};
    }
    if (differing || stream.numbering != Numbering::psn) continue;
    if (const auto places = differing_places(analysis, logs[id])) {
      differing = {fmt::format("{} and {} got different payloads under the same PSNs to {}, and their "
                               "digests do not tell which",
                               analysis.place_name(places->first), analysis.place_name(places->second),
                               group_text(stream)),
                   remedy};
    }
  }
  std::vector<OpenQuestion> questions;
  for (const auto* question : {&unmatched, &differing}) {
    if (*question) questions.push_back(**question);
  }
  return questions;
}

}  // namespace mcscope::analyzer
