#include <fmt/core.h>

#include "analyzer/core/feed.hpp"
#include "analyzer/domains/feed/domain.hpp"

namespace mcscope::analyzer {

// A session that turns up far from its start may be a standby's, which ran all along, or may have lost its
// start.
void ask_about_sessions(const Analysis& analysis, Conclusions& out) {
  for (const Stream& stream : analysis.streams) {
    if (!stream.feed || !stream.feed->has_session || stream.feed->loops ||
        stream.numbering != Numbering::sequence)
      continue;
    for (size_t index = 1; index < stream.runs.size(); ++index) {
      const Stream::Run& run = stream.runs[index];
      const Interval change{stream.runs[index - 1].when.to, run.when.from};
      const auto saw_it = [&](const Stream::Sighting& seen) {
        return analysis.places[seen.place].watched.covers(change);
      };
      if (!stream.feed->starts_at_one || stream.on_wire(run.first_number) <= 1 ||
          std::ranges::none_of(stream.sightings, saw_it))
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
