#include <fmt/core.h>

#include "analyzer/core/feed.hpp"
#include "analyzer/domains/feed/findings.hpp"

namespace mcscope::analyzer {

void ask_about_handovers(const Analysis& analysis, const Line& line, const std::vector<NumberGap>& spared,
                         Conclusions& out) {
  for (const Handover& doubt : line.doubts) {
    const Stream& after = analysis.streams[doubt.after];
    const auto settles = [&](const NumberGap& gap) {
      return gap.at_handover && gap.stream == doubt.after && gap.count == doubt.first - doubt.last - 1;
    };
    if (std::ranges::any_of(spared, settles)) continue;
    out.open_questions.push_back(
        {fmt::format("the feed to {} ends at number {} from {} and goes on at {} from {}: {}",
                     group_text(after), doubt.last, sender_text(analysis.streams[doubt.before]), doubt.first,
                     sender_text(after),
                     doubt.new_session ? "the start of a new session was lost, or it ran elsewhere before"
                                       : "the numbers between were lost, or never sent"),
         fmt::format("see in the sender's log why it changed its socket at {}", rfc3339(doubt.time))});
    return;
  }
}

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
