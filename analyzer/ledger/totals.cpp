#include "analyzer/ledger/totals.hpp"
#include "analyzer/core/kinds.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

class RowTotals {
 public:
  RowTotals(Row& row, const Series& shape) : row_(&row) { row.throughput = shape; }

  void add(uint64_t index, const Message& message, const RowOutcome& result, size_t step, uint32_t length,
           const Classifier& classifier) {
    Row& row = *row_;
    if (result.outcome != Outcome::received) return add_absent(index, message, result);
    const Sight& sight = *result.sight;
    Series::Step& series = row.throughput.steps[step];
    ++series.messages;
    series.bytes += length;
    series.delay += std::clamp(sight.first.time - message.time, -100 * kSecond, 100 * kSecond);
    if (sight.late) {
      ++row.reordered;
      extend(Outcome::reordered, kReordered, index, message, sight.first.at());
    }
    if (result.duplicates + result.capture_duplicates != 0) add_copies(index, message, result, classifier);
  }

  void finish(uint64_t sent) {
    row_->sent = sent;
    for (Series::Step& step : row_->throughput.steps) {
      row_->received += step.messages;
      if (step.messages != 0) step.delay /= static_cast<Duration>(step.messages);
    }
    for (const Span& span : row_->spans) {
      if (span.outcome == Outcome::missing) row_->causes[span.cause] += span.messages;
    }
    row_->spans.shrink_to_fit();
  }

 private:
  void add_absent(uint64_t index, const Message& message, const RowOutcome& result) {
    const Outcome outcome = result.outcome;
    ++(outcome == Outcome::missing   ? row_->missing
       : outcome == Outcome::unknown ? row_->unknown
                                     : row_->not_member);
    // The first point that has it, so that the evidence does not hop between files with the clocks' jitter.
    const auto seen = std::find_if(message.at.begin(), message.at.end(),
                                   [](const Sight& sight) { return sight.state == Sight::State::present; });
    FrameRef frame = seen == message.at.end() ? message.before_gap : seen->first.at();
    if (result.sight != nullptr && result.sight->state == Sight::State::corrupt)
      frame = result.sight->first.at();
    extend(outcome, result.cause, index, message, frame).between = {
        result.last_arrival, result.sight != nullptr ? result.sight->next : kForever};
  }

  void add_copies(uint64_t index, const Message& message, const RowOutcome& result,
                  const Classifier& classifier) {
    Row& row = *row_;
    const auto log = static_cast<uint32_t>(result.sight - message.at.data());
    const auto first_extra = [&](bool duplicate) {
      return std::find_if(message.extras.begin(), message.extras.end(),
                          [&](const ExtraCopy& extra) {
                            return extra.log == log && classifier.is_duplicate(extra) == duplicate;
                          })
          ->arrival.at();
    };
    if (result.capture_duplicates != 0 && row.capture_duplicates == 0)
      row.first_capture_duplicate = first_extra(false);
    row.capture_duplicates += result.capture_duplicates;
    if (result.duplicates == 0) return;
    if (row.duplicated == 0) row.first_duplicate_original = result.sight->first.at();
    row.duplicated += result.duplicates;
    row.duplicate_causes[result.cause] += result.duplicates;
    extend(Outcome::duplicated, result.cause, index, message, first_extra(true));
  }

  Span& extend(Outcome outcome, Code cause, uint64_t index, const Message& message, FrameRef frame) {
    Open& open = open_[static_cast<size_t>(outcome)];
    const int64_t number = message.number.value_or(0);
    if (open.next_index == index && open.run == message.run && open.numbered == message.number.has_value()) {
      Span& span = row_->spans[open.span];
      if (span.cause == cause) {
        ++span.messages;
        ++open.next_index;
        span.last_number = number;
        span.when = span.when.with({message.time, message.time});
        return span;
      }
    }
    open = {row_->spans.size(), index + 1, message.run, message.number.has_value()};
    row_->spans.push_back({index,
                           1,
                           1,
                           number,
                           number,
                           {message.time, message.time},
                           cause,
                           frame,
                           outcome,
                           message.origin == Message::kNowhere,
                           open.numbered});
    return row_->spans.back();
  }

  struct Open {
    size_t span = 0;
    uint64_t next_index = UINT64_MAX;
    uint32_t run = 0;
    bool numbered = false;
  };

  Row* row_;
  std::array<Open, 6> open_{};  // the last span of each outcome
};

Series shape_of(const MatchInput& input) {
  uint64_t longest = 0;
  for (const PlaceLog& entry : input.logs.places) longest = std::max(longest, entry.log.size());
  const Interval when = input.stream.when;
  // Very many streams get coarser series, to bound their memory.
  const uint64_t most =
      std::clamp<uint64_t>((1 << 20) / (input.analysis.streams.size() * input.logs.places.size()), 8, 256);
  const auto steps = static_cast<Duration>(std::clamp<uint64_t>(longest / 4, 1, most));
  return {when.from, (when.to - when.from) / steps + 1, std::vector<Series::Step>(steps)};
}

void note_in_runs(Stream& stream, const Message& message, uint32_t& current) {
  const bool seen = message.origin != Message::kNowhere;
  if (stream.runs.empty() || (message.run != current && message.number)) {
    current = message.run;
    stream.runs.push_back(
        {.when = {message.time, message.time}, .first = seen ? message.first().at() : FrameRef{}});
  }
  Stream::Run& run = stream.runs.back();
  run.when = run.when.with({message.time, message.time});
  if (run.messages++ == 0 && seen) run.opening = mix(message.first().head, message.first().length);
  if (!message.number) return;
  if (run.numbered++ == 0) run.first_number = run.last_number = *message.number;
  if (*message.number > run.last_number + 1 && run.after_first_gap.frame == 0 && seen)
    run.after_first_gap = message.first().at();
  run.last_number = *message.number;
}

}  // namespace

void add_up(const MatchInput& input, const std::vector<std::shared_ptr<Domain>>& domains, Stream& stream,
            std::span<Row> rows) {
  Classifier classifier(input, rows, domains);
  stream.throughput = shape_of(input);
  stream.runs.clear();
  stream.sent = stream.bytes = 0;
  std::vector<RowTotals> totals;
  for (Row& row : rows) totals.emplace_back(row, stream.throughput);

  Series& series = stream.throughput;
  size_t step = 0;
  uint32_t run = 0;
  while (const Message* message = classifier.next()) {
    const Duration elapsed = message->time - series.start;
    if (static_cast<uint64_t>(elapsed - static_cast<Duration>(step) * series.step) >=
        static_cast<uint64_t>(series.step)) {
      step = std::clamp<Duration>(elapsed / series.step, 0, std::ssize(series.steps) - 1);
    }
    const bool has_bytes =
        message->origin != Message::kNowhere && (message->first().flags & Arrival::kContinuation) == 0;
    const uint32_t length = has_bytes ? message->first().length : 0;
    const RowOutcome* result = classifier.results().data();
    for (RowTotals& row : totals) row.add(stream.sent, *message, *result++, step, length, classifier);
    note_in_runs(stream, *message, run);
    ++series.steps[step].messages;
    series.steps[step].bytes += length;
    stream.longest = std::max(stream.longest, length);
    stream.bytes += length;
    ++stream.sent;
  }
  for (RowTotals& row : totals) row.finish(stream.sent);
}

}  // namespace mcscope::analyzer
