#include <fmt/core.h>

#include "analyzer/core/feed.hpp"
#include "analyzer/domains/feed/findings.hpp"

namespace mcscope::analyzer {
namespace {

bool watched_anywhere(const Analysis& analysis, const Stream& stream, const Interval& when) {
  return std::ranges::any_of(stream.sightings, [&](const Stream::Sighting& seen) {
    return analysis.places[seen.place].watched.covers(when);
  });
}

// Each source port or QP is a stream of its own, so a gap just where the sender changes them is in neither.
void ask_about_handovers(const Analysis& analysis, Conclusions& out) {
  std::map<std::tuple<Gid, uint16_t, std::string_view>, std::vector<const Stream*>> feeds;
  for (const Stream& stream : analysis.streams) {
    if (stream.feed && stream.feed->has_numbers && stream.numbering == Numbering::sequence &&
        !stream.runs.empty())
      feeds[{stream.mgid, stream.group_port.value_or(0), stream.feed->protocol}].push_back(&stream);
  }
  for (auto& [feed, streams] : feeds) {
    std::ranges::stable_sort(streams, {}, [](const Stream* stream) { return stream->when.from; });
    for (size_t index = 1; index < streams.size(); ++index) {
      const Stream& before = *streams[index - 1];
      const Stream& after = *streams[index];
      const uint64_t last = before.on_wire(before.runs.back().last_number);
      const uint64_t first = after.on_wire(after.runs.front().first_number);
      // A new sender chooses a short number at random.
      const uint64_t widest = after.number_bits <= 16 ? 100 : 1 << 20;
      if (before.when.to > after.when.from || first <= last + 1 || first - last > widest ||
          !watched_anywhere(analysis, after, {before.when.to, after.when.from}))
        continue;
      out.open_questions.push_back(
          {fmt::format("the feed to {} ends at number {} from {} and goes on at {} from {}: the numbers "
                       "between were lost, or never sent",
                       group_text(after), last, sender_text(before), first, sender_text(after)),
           fmt::format("see in the sender's log why it changed its socket at {}", rfc3339(after.when.from))});
      break;
    }
  }
}

}  // namespace

// A session that turns up far from its start may be a standby's, which ran all along, or may have lost its
// start.
void ask_about_sessions(const Analysis& analysis, Conclusions& out) {
  ask_about_handovers(analysis, out);
  for (const Stream& stream : analysis.streams) {
    if (!stream.feed || !stream.feed->has_session || stream.feed->loops ||
        stream.numbering != Numbering::sequence)
      continue;
    for (size_t index = 1; index < stream.runs.size(); ++index) {
      const Stream::Run& run = stream.runs[index];
      const Interval change{stream.runs[index - 1].when.to, run.when.from};
      if (!stream.feed->starts_at_one || stream.on_wire(run.first_number) <= 1 ||
          !watched_anywhere(analysis, stream, change))
        continue;
      out.open_questions.push_back(
          {fmt::format("a new session of {} is first seen at number {}: its start was lost, or it ran "
                       "elsewhere before",
                       group_text(stream), stream.on_wire(run.first_number)),
           fmt::format("see in the sender's log whether it failed over at {}", rfc3339(run.when.from))});
      break;
    }
  }
}

}  // namespace mcscope::analyzer
