// Questions about numbers that may or may not be a sequence.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/feed.hpp"
#include "analyzer/domains/feed/findings.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

std::string feed_name(const Stream& stream) {
  return stream.group_port ? group_text(stream) : stream.group.short_text();
}

// The ledger takes a leap of millions in a field of unknown meaning for no loss, and nobody can be sure.
void ask_about_leaps(const Stream& stream, Conclusions& out) {
  for (const Stream::Run& run : stream.runs) {
    const auto span = static_cast<uint64_t>(run.last_number - run.first_number + 1);
    constexpr uint64_t kLeap = 1 << 22;
    if (run.numbered == 0 || span < run.numbered + kLeap) continue;
    out.open_questions.push_back(
        {fmt::format("the numbers from {} to {} leap by {}: an outage, or a sender that chose a new number",
                     sender_text(stream), group_text(stream), grouped(span - run.numbered)),
         "if the feed has a field that changes when its sender starts again, add it to --sequence as "
         "session=OFFSET:WIDTH"});
    return;
  }
}

// A capture at the sender shows whether anything was sent then.
void ask_about_outage(const Analysis& analysis, const Stream& stream, Conclusions& out) {
  if (stream.sender_point) return;
  std::optional<Interval> found;
  for (const Feed::AtPlace& at : stream.feed->places) {
    const Clock& clock = analysis.point_of(at.place).clock;
    for (const auto& [from, to] : at.suspected_outages) {
      const Interval each{clock.to_common(from), clock.to_common(to)};
      if (!found && each.overlaps(analysis.window)) found = each;
    }
  }
  if (!found) return;
  const Interval pause = *found;
  out.open_questions.push_back(
      {fmt::format("the MPEG-TS feed to {} pauses for {} at {}, and its counters cannot show a loss of 16, "
                   "32 or more packets",
                   group_text(stream), duration_text(pause.to - pause.from), rfc3339(pause.from)),
       fmt::format("capture at the sender, {}, too", stream.source.short_text())});
}

}  // namespace

void ask_about_counters(const Analysis& analysis, Conclusions& out) {
  constexpr size_t kMostOffered = 8;
  std::vector<const Stream*> offered;
  bool checked = false;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (stream.numbering == Numbering::sequence && stream.feed->is_custom()) ask_about_leaps(stream, out);
    if (stream.feed) ask_about_outage(analysis, stream, out);
    const bool alone = rows_of(analysis, id).size() == 1 && stream.numbering != Numbering::sequence &&
                       !(analysis.options.assume_contiguous && stream.numbering == Numbering::psn);
    checked |= !alone;
    if (alone && stream.counter) offered.push_back(&stream);
  }
  // Beside streams that were checked, a counter matters only if it has gaps.
  if (checked) std::erase_if(offered, [](const Stream* stream) { return !stream->counter->skips; });
  if (offered.empty()) return;
  std::stable_partition(offered.begin(), offered.end(),
                        [](const Stream* stream) { return stream->counter->skips; });
  std::string options;
  for (size_t i = 0; i < std::min(offered.size(), kMostOffered); ++i) {
    const std::string rule = feed_name(*offered[i]) + "=" + offered[i]->counter->field;
    const std::string option = fmt::format(" --sequence {}", rule.starts_with('[') ? "'" + rule + "'" : rule);
    if (options.find(option) == std::string::npos) options += option;
  }
  const Stream& first = *offered[0];
  out.open_questions.push_back(
      {fmt::format("the messages to {}{} have a field that rises by one{}, and may be a sequence number",
                   group_text(first),
                   offered.size() > 1 ? " and " + counted(offered.size() - 1, "other stream") : "",
                   first.counter->skips ? " but sometimes skips" : ""),
       fmt::format("if it counts that group's messages alone, add{}", options)});
}

}  // namespace mcscope::analyzer
