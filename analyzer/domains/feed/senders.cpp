// psn-gap and sender-restart.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/feed.hpp"
#include "analyzer/domains/feed/findings.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

Finding about_sender(Code code, const Stream& stream) {
  return {.code = code,
          .mgid = stream.mgid,
          .point = stream.sender_point,
          .gid = stream.source,
          .qpn = stream.qpn};
}

void psn_gaps(const Analysis& analysis, Conclusions& out) {
  std::vector<std::string> uncaptured;
  for (const Stream& stream : analysis.streams) {
    if (stream.unseen_numbers == 0) continue;
    Finding finding = about_sender(kPsnGap, stream);
    finding.confidence = Confidence::proven;
    finding.count = stream.unseen_numbers;
    finding.summary = fmt::format("{} skips {} that no capture has; that is not loss by itself",
                                  sender_text(stream), counted(finding.count, "PSN"));
    finding.fix = analysis.options.assume_contiguous
                      ? "--assume-contiguous does not apply to a QP with several destinations or a new "
                        "starting PSN; capture at the sender with --all"
                      : "a QP numbers all its sends alike, unicast too; if this one sends to this group "
                        "only, add --assume-contiguous";
    for (const Stream::Run& run : stream.runs) {
      if (run.after_first_gap.frame != 0 && finding.evidence.empty())
        finding.evidence.push_back({run.after_first_gap, "the first packet after a gap"});
    }
    out.findings.push_back(std::move(finding));
    const auto at_sender = [&](const Stream::Sighting& seen) {
      return analysis.places[seen.place].point == stream.sender_point;
    };
    if (std::none_of(stream.sightings.begin(), stream.sightings.end(), at_sender))
      uncaptured.push_back(stream.source.short_text());
  }
  uncaptured.erase(std::unique(uncaptured.begin(), uncaptured.end()), uncaptured.end());
  if (uncaptured.empty()) return;
  out.open_questions.push_back(
      {fmt::format("the PSNs that {} skipped went to other destinations, or were lost before every capture",
                   listed(uncaptured)),
       fmt::format(
           "capture at the sender too; if one of these captures is its own, say so with --address POINT={}",
           uncaptured[0])});
}

// Two runs that were captured apart, as on two days, may never have met in one receiver.
bool watched_through(const Analysis& analysis, const Stream& stream, const Interval& pause) {
  return std::ranges::any_of(stream.sightings, [&](const Stream::Sighting& seen) {
    // In such a file, the next run may be the same one by another host's clock.
    if (analysis.inputs[seen.markings[0].first.input].flattened) return false;
    const IntervalSet& watched = analysis.places[seen.place].watched;
    return watched.covers(pause) ||
           (pause.to - pause.from < kSecond && watched.contains(pause.from) && watched.contains(pause.to));
  });
}

// A program that starts again gets a new QP or port, and shows itself by sending its first message once more.
void restarts(const Analysis& analysis, Conclusions& out) {
  struct Start {
    const Stream* stream;
    const Stream::Run* run;
  };
  std::map<std::tuple<Gid, Gid, uint16_t>, std::vector<Start>> senders;
  for (const Stream& stream : analysis.streams) {
    for (const Stream::Run& run : stream.runs)
      senders[{stream.mgid, stream.source, stream.group_port.value_or(0)}].push_back({&stream, &run});
  }
  for (auto& [key, starts] : senders) {
    std::stable_sort(starts.begin(), starts.end(),
                     [](const Start& a, const Start& b) { return a.run->when.from < b.run->when.from; });
    std::optional<Finding> finding;
    bool watched = false;
    std::map<const Stream*, const Start*> last_of_stream;
    std::map<uint64_t, const Start*> last_with_opening;
    for (const Start& start : starts) {
      const Start* same_qp = std::exchange(last_of_stream[start.stream], &start);
      const Start* same_opening = std::exchange(last_with_opening[start.run->opening], &start);
      const bool repeats = same_opening != nullptr && same_opening->run->when.to < start.run->when.from &&
                           same_opening->run->messages > 1;
      if (same_qp == nullptr && !repeats) continue;
      // A reset or a new session tells the receivers, so they see nothing twice.
      const Feed* const feed = start.stream->feed.get();
      if (same_qp != nullptr && feed != nullptr && feed->announced_runs + 1 >= start.stream->runs.size())
        continue;
      const Start& earlier = same_qp != nullptr ? *same_qp : *same_opening;
      if (!finding) {
        finding = about_sender(kSenderRestart, *start.stream);
        finding->evidence.push_back(
            {earlier.run->first, fmt::format("{} begins a run of {}", sender_text(*earlier.stream),
                                             counted(earlier.run->messages, "message"))});
        finding->when = start.run->when;
      }
      const Time restart = start.run->when.from;
      watched = watched ||
                watched_through(analysis, *start.stream, {std::min(earlier.run->when.to, restart), restart});
      if (++finding->count > 3) continue;
      finding->evidence.push_back(
          {start.run->first,
           fmt::format("{} starts over, {} after that run's end", sender_text(*start.stream),
                       duration_text(start.run->when.from - earlier.run->when.to))});
    }
    if (!finding) continue;
    finding->severity = watched ? Severity::warning : Severity::info;
    finding->summary = fmt::format(
        "{} started over {} while sending to {}, so applications may see old messages again",
        std::get<1>(key).short_text(), finding->count == 1 ? "once" : counted(finding->count, "time"),
        group_text(std::get<0>(key)));
    finding->fix = "the network duplicated nothing; let receivers recognise a new run of the sender";
    out.findings.push_back(std::move(*finding));
  }
}

}  // namespace

void diagnose_senders(const Analysis& analysis, Conclusions& out) {
  psn_gaps(analysis, out);
  restarts(analysis, out);
}

}  // namespace mcscope::analyzer
