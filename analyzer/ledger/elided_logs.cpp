#include "analyzer/ledger/elided_logs.hpp"

#include <absl/container/flat_hash_map.h>
#include <fmt/core.h>

namespace mcscope::analyzer {
namespace {

// Two places whose payloads differ under the same numbers, at the same time.
std::optional<std::pair<PlaceId, PlaceId>> differing_places(const Analysis& analysis,
                                                            const StreamLogs& logs) {
  struct First {
    PlaceId place;
    Time time;
    uint32_t sum;
  };
  absl::flat_hash_map<std::tuple<uint32_t, uint32_t, uint8_t>, First> firsts;
  for (const PlaceLog& entry : logs.places) {
    const Clock& clock = analysis.point_of(entry.place).clock;
    for (const ContentCheck& check : entry.log.checks()) {
      const First own{entry.place, clock.to_common(check.time), check.sum};
      const First& first = firsts.try_emplace({check.number, check.count, check.held}, own).first->second;
      // The numbers come round again after 16 million messages.
      const bool together = analysis.point_of(first.place).clock.domain != clock.domain ||
                            std::abs(first.time - own.time) < kSecond;
      if (first.sum != own.sum && first.place != own.place && together)
        return std::pair(first.place, own.place);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<OpenQuestion> ask_about_elided_logs(const Analysis& analysis, const std::vector<StreamLogs>& logs,
                                                const std::vector<StreamLedger>& ledgers) {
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
    if (differing || stream.numbering != Numbering::psn || ledgers[id].totals.runs.size() != 1) continue;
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
