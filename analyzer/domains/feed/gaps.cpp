#include "analyzer/domains/feed/gaps.hpp"

#include <algorithm>

#include "analyzer/domains/feed/kinds.hpp"

namespace mcscope::analyzer {

NumberGap NumberGap::part(int64_t from, int64_t to) const {
  NumberGap cut = *this;
  cut.index += from - first;
  cut.first = from;
  cut.last = to;
  cut.count = std::min<uint64_t>(count, to - from + 1);
  return cut;
}

namespace {

std::vector<NumberGap> gather_gaps(const Analysis& analysis, StreamId id, bool final_line_loss) {
  const Stream& stream = analysis.streams[id];
  std::vector<uint64_t> run_ends;
  for (const Stream::Run& run : stream.runs)
    run_ends.push_back((run_ends.empty() ? stream.first_message : run_ends.back()) + run.messages);
  std::vector<NumberGap> all;
  for (const Row& row : rows_of(analysis, id)) {
    for (const Span& span : row.spans) {
      if (!span.unseen || !span.numbered || span.outcome > Outcome::unknown) continue;
      if ((span.when.from < analysis.watermark && span.cause == kLineLoss) != final_line_loss) continue;
      const auto run =
          static_cast<size_t>(std::ranges::upper_bound(run_ends, span.first_message) - run_ends.begin());
      const bool lost = span.outcome == Outcome::missing &&
                        (span.cause.empty() || span.cause == kUpstreamLoss || span.cause == kLineLoss);
      const bool unwanted =
          span.cause == Reason::not_wanted && analysis.places[row.place].kind == PlaceKind::wire;
      all.push_back({std::min(run, run_ends.size() - 1), span.first_number, span.last_number, span.messages,
                     span.when, span.frame, lost, span.first_message, id, false, unwanted});
    }
  }
  const auto kind = [](const NumberGap& gap) { return std::tuple(!gap.lost, !gap.unwanted, gap.run); };
  std::ranges::sort(all, {},
                    [&](const NumberGap& gap) { return std::tuple(kind(gap), gap.first, ~gap.count); });
  std::vector<NumberGap> gaps;
  for (const NumberGap& gap : all) {
    NumberGap* const last = gaps.empty() ? nullptr : &gaps.back();
    if (last == nullptr || kind(*last) != kind(gap) || gap.first > last->last + 1) {
      gaps.push_back(gap);
    } else if (gap.last > last->last) {
      const bool folded = gap.folded() || last->folded();
      last->count = folded && gap.first <= last->last
                        ? std::max(last->count, gap.count)
                        : last->count + gap.part(last->last + 1, gap.last).count;
      last->last = gap.last;
      last->when = last->when.with(gap.when);
    }
  }
  return gaps;
}

}  // namespace

std::vector<NumberGap> gaps_of(const Analysis& analysis, StreamId id) {
  return gather_gaps(analysis, id, false);
}

std::vector<NumberGap> final_line_losses(const Analysis& analysis, StreamId id) {
  return gather_gaps(analysis, id, true);
}

}  // namespace mcscope::analyzer
