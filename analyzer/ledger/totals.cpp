#include "analyzer/ledger/totals.hpp"

#include <algorithm>

#include "analyzer/core/kinds.hpp"
#include "analyzer/ledger/delay_meter.hpp"
#include "analyzer/ledger/spans.hpp"

namespace mcscope::analyzer {
namespace {

Series shape_of(const MatchInput& input, const StreamLedger& ledger) {
  uint64_t longest = ledger.totals.sent;
  for (const PlaceLog& entry : input.logs.places) longest = std::max(longest, entry.log.size());
  Interval when = input.stream.when;
  if (const Interval& window = input.analysis.window; when.overlaps(window))
    when = {std::max(when.from, window.from), std::min(when.to, window.to)};
  // Very many rows get coarser series, to bound their memory.
  const uint64_t most =
      std::clamp<uint64_t>((1 << 17) / (input.analysis.streams.size() * input.logs.places.size()), 1, 256);
  if (ledger.series_from) {
    const Duration length = std::max<Duration>(when.to - *ledger.series_from, 0);
    Duration step = std::max(kSecond / 8, ledger.totals.throughput.step);
    while (length / step >= static_cast<Duration>(most)) step *= 2;
    return {*ledger.series_from, step, std::vector<Series::Step>(length / step + 1)};
  }
  const auto steps = static_cast<Duration>(std::clamp<uint64_t>(longest / 4, 1, most));
  return {when.from, (when.to - when.from) / steps + 1, std::vector<Series::Step>(steps)};
}

size_t step_of(const Series& series, Time time) {
  return std::clamp<Duration>((time - series.start) / series.step, 0, std::ssize(series.steps) - 1);
}

// An earlier pass's series in a new shape, with its delays as sums again.
Series reshaped(const Series& old, Series series) {
  Time middle = old.start + old.step / 2;
  for (const Series::Step& step : old.steps) {
    Series::Step& into = series.steps[step_of(series, middle)];
    into.messages += step.messages;
    into.bytes += step.bytes;
    into.packets += step.packets;
    into.delay += step.delay * static_cast<Duration>(step.messages);
    middle += old.step;
  }
  return series;
}

class Counter {
 public:
  Counter(const MatchInput& input, StreamLedger& ledger, Time watermark, Spool& spool)
      : input_(input),
        ledger_(ledger),
        totals_(ledger.totals),
        classifier_(input, ledger.rows, {ledger.bookmark, watermark}),
        delays_(input, watermark == kForever),
        rows_(ledger.rows.size()) {
    const Series shape = shape_of(input, ledger);
    totals_.throughput = reshaped(totals_.throughput, shape);
    for (size_t index = 0; index < rows_.size(); ++index) {
      Row& row = ledger.rows[index];
      // A place that turns up late was not watched before.
      if (row.sent < totals_.sent) row.unknown += totals_.sent - row.sent;
      row.throughput = reshaped(row.throughput, shape);
      // What is left came before the series began.
      for (const Series::Step& step : row.throughput.steps) row.received -= step.messages;
      const Place& place = input.analysis.places[row.place];
      const bool own_point =
          index > 0 && input.analysis.places[ledger.rows[index - 1].place].point == place.point;
      rows_[index].is_receiving_port =
          !own_point && place.kind != PlaceKind::qp && input.stream.sender_point != place.point;
    }
    ledger.misdeliveries.emplace(spool);
  }

  void run() {
    const Message* message = classifier_.next();
    if (message != nullptr && totals_.sent == 0)
      totals_.first_message = classifier_.bookmark().messages - message->count;
    if (message != nullptr) resume(*message);
    for (; message != nullptr; message = classifier_.next()) {
      add(*message);
      add_steady(*message);
    }
    ledger_.bookmark = classifier_.bookmark();
    delays_.finish(ledger_.rows);
    for (Row& row : ledger_.rows) {
      row.sent = totals_.sent;
      for (Series::Step& step : row.throughput.steps) {
        row.received += step.messages;
        if (step.messages != 0) step.delay /= static_cast<Duration>(step.messages);
      }
      row.spans.shrink_to_fit();
    }
  }

 private:
  struct RowState {
    SpanBuilder spans;
    Circumstances logged;
    FrameRef last_frame;
    bool is_receiving_port = false;
  };

  // Each pass unwraps the numbers from its own start.
  void resume(const Message& first) {
    run_ = classifier_.run_before();
    last_time_ = totals_.runs.empty() ? first.time : totals_.runs.back().when.to;
    if (totals_.runs.empty() || first.run != run_ || !first.number) return;
    const int64_t last = totals_.runs.back().last_number;
    shift_ = last + number_step(last, static_cast<uint32_t>(*first.number), input_.stream.number_bits) -
             *first.number;
  }

  void add(const Message& message) {
    Series& series = totals_.throughput;
    const Duration into_step = message.time - series.start - static_cast<Duration>(step_) * series.step;
    if (static_cast<uint64_t>(into_step) >= static_cast<uint64_t>(series.step))
      step_ = step_of(series, message.time);
    const bool has_bytes =
        message.origin != Message::kNowhere && (message.first().flags & Arrival::kContinuation) == 0;
    const uint32_t length = has_bytes ? message.first().length : 0;
    note_in_runs(message);
    delays_.add(message);

    bool plain = true;
    const RowOutcome* result = classifier_.results().data();
    RowState* state = rows_.data();
    for (Row& row : ledger_.rows) {
      if (result->outcome == Outcome::received) {
        Series::Step& step = row.throughput.steps[step_];
        ++step.messages;
        step.bytes += length;
        const FrameRef frame = result->sight->first.at();
        step.packets += std::exchange(state->last_frame, frame) != frame;
        step.delay += std::clamp(result->sight->first.time - message.time, -100 * kSecond, 100 * kSecond);
        plain &= !result->sight->late;
      } else {
        plain = false;
      }
      ++result;
      ++state;
    }
    if (!plain || !message.extras.empty()) add_faults(message);

    series.steps[step_].messages += message.count;
    series.steps[step_].bytes += length;
    totals_.longest = std::max(totals_.longest, length);
    totals_.longest_pause =
        std::max(totals_.longest_pause, message.time - std::exchange(last_time_, message.time));
    totals_.bytes += length;
    totals_.sent += message.count;
  }

  // Nearly all messages fare as the one before them did, and need no judging.
  void add_steady(const Message& last) {
    Series& series = totals_.throughput;
    const bool last_step = step_ + 1 == series.steps.size();
    const SteadyMessages& steady = classifier_.pass_steady(
        delays_.unsampled(),
        last_step ? kForever : series.start + static_cast<Duration>(step_ + 1) * series.step - 1);
    if (steady.count == 0) return;
    delays_.pass(steady.count);
    const SteadyMessages::AtLog& origin = steady.at[last.origin];
    const std::span<const RowOutcome> results = classifier_.results();
    const auto at_row = [&](size_t index) -> const SteadyMessages::AtLog& {
      return steady.at[results[index].sight - last.at.data()];
    };
    Time first_seen = origin.mean_time;
    for (size_t index = 0; index < rows_.size(); ++index) {
      if (results[index].outcome == Outcome::received)
        first_seen = std::min(first_seen, at_row(index).mean_time);
    }
    CountedMessage all = faulty_;
    all.index = classifier_.bookmark().messages - steady.count;
    all.count = steady.count;
    all.time = origin.when.from;
    all.number = *last.number + shift_ + steady.step;
    uint64_t missing = 0;
    for (uint32_t index = 0; index < rows_.size(); ++index) {
      if (results[index].outcome != Outcome::received) {
        add_absent(index, all, results[index]);
        missing += results[index].outcome == Outcome::missing;
        continue;
      }
      const SteadyMessages::AtLog& here = at_row(index);
      Series::Step& step = ledger_.rows[index].throughput.steps[step_];
      step.messages += steady.count;
      step.bytes += origin.bytes;
      step.packets += here.packets;
      step.delay +=
          std::min(here.mean_time - first_seen, 100 * kSecond) * static_cast<Duration>(steady.count);
      rows_[index].last_frame = here.last_frame;
    }
    if (missing != 0) log_steady(all, missing, last.origin, steady);

    series.steps[step_].messages += steady.count;
    series.steps[step_].bytes += origin.bytes;
    Stream::Run& run = totals_.runs.back();
    run.when = run.when.with(origin.when);
    run.messages += steady.count;
    run.numbered += steady.count;
    run.last_number += static_cast<int64_t>(steady.count) * steady.step;
    totals_.longest = std::max(totals_.longest, origin.longest);
    totals_.longest_pause =
        std::max({totals_.longest_pause, origin.longest_pause, origin.when.from - last_time_});
    totals_.bytes += origin.bytes;
    totals_.sent += steady.count;
    last_time_ = origin.when.to;
  }

  // Each missing message gets a cause of its own, unless very many are missing at very many places.
  void log_steady(CountedMessage message, uint64_t rows, uint32_t origin, const SteadyMessages& steady) {
    constexpr uint64_t kMostAsked = 1 << 17;
    const uint64_t part = steady.count * rows / kMostAsked + 1;
    ArrivalReader arrivals(input_.logs.places[origin].log);
    for (uint64_t done = 0; done < steady.count; done += message.count) {
      const Arrival& arrival = arrivals.at(steady.at[origin].first_index + done);
      message.count = std::min(part, steady.count - done);
      message.time = input_.clock(origin).to_common(arrival.time);
      message.frame = arrival.at();
      message.length = arrival.length;
      ledger_.misdeliveries->add(message);
      message.index += message.count;
      *message.number += static_cast<int64_t>(message.count) * steady.step;
    }
  }

  void note_in_runs(const Message& message) {
    const bool seen = message.origin != Message::kNowhere;
    if (totals_.runs.empty() || (message.run != run_ && message.number)) {
      run_ = message.run;
      shift_ = 0;
      totals_.runs.push_back(
          {.when = {message.time, message.time}, .first = seen ? message.first().at() : FrameRef{}});
    }
    Stream::Run& run = totals_.runs.back();
    run.when = run.when.with({message.time, message.time});
    if (run.messages == 0 && seen) run.opening = mix(message.first().head, message.first().length);
    run.messages += message.count;
    if (!message.number) return;
    const int64_t number = *message.number + shift_;
    if (run.numbered == 0) run.first_number = run.last_number = number;
    run.numbered += message.count;
    if (number > run.last_number + 1 && run.after_first_gap.frame == 0 && seen)
      run.after_first_gap = message.first().at();
    run.last_number = number + static_cast<int64_t>(message.count) - 1;
  }

  CountedMessage counted(const Message& message) const {
    // The first point that has it, so that the evidence does not hop between files with the clocks' jitter.
    const auto seen = std::ranges::find(message.at, Sight::State::present, &Sight::state);
    const bool unseen = message.origin == Message::kNowhere;
    return {.index = classifier_.bookmark().messages - message.count,
            .count = message.count,
            .time = message.time,
            .number = message.number ? std::optional(*message.number + shift_) : std::nullopt,
            .frame = seen == message.at.end() ? message.before_gap : seen->first.at(),
            .run = message.run,
            .length = unseen ? 0U : message.first().length,
            .unseen = unseen};
  }

  [[gnu::noinline]] void add_faults(const Message& seen) {
    CountedMessage& message = faulty_ = counted(seen);
    changed_.clear();
    bool misdelivered = false;
    for (uint32_t index = 0; index < rows_.size(); ++index) {
      const RowOutcome& result = classifier_.results()[index];
      RowState& state = rows_[index];
      const bool arrived = result.outcome == Outcome::received;
      message.ports_reached += state.is_receiving_port && arrived;
      message.ports_missed += state.is_receiving_port && result.outcome == Outcome::missing;
      if (!arrived) {
        add_absent(index, message, result);
      } else if (result.sight->late || result.duplicates + result.capture_duplicates != 0) {
        add_copies(index, seen, message, result);
      }
      const bool here = result.outcome == Outcome::missing || result.duplicates != 0;
      misdelivered |= here;
      if (here ? !(state.logged == classifier_.circumstances(index))
               : state.logged.outcome != Outcome::received)
        changed_.emplace_back(index, here);
    }
    if (!misdelivered) return;
    for (const auto& [index, here] : changed_)
      ledger_.misdeliveries->change(
          index, rows_[index].logged = here ? classifier_.circumstances(index) : Circumstances{});
    ledger_.misdeliveries->add(message);
  }

  void add_absent(uint32_t index, const CountedMessage& message, const RowOutcome& result) {
    Row& row = ledger_.rows[index];
    column_of(row, result.outcome) += message.count;
    rows_[index].spans.extend(row.spans, result.outcome, result.reason, message, message.frame).between = {
        result.last_arrival, result.sight != nullptr ? result.sight->next : kForever};
  }

  void add_copies(uint32_t index, const Message& seen, const CountedMessage& message,
                  const RowOutcome& result) {
    Row& row = ledger_.rows[index];
    const FrameRef first = result.sight->first.at();
    if (result.sight->late) {
      ++row.reordered;
      rows_[index].spans.extend(row.spans, Outcome::reordered, kReordered, message, first);
    }
    if (result.capture_duplicates != 0 && row.capture_duplicates == 0) {
      row.first_capture_duplicate =
          std::ranges::find_if(seen.extras, [&](const ExtraCopy& extra) {
            return &seen.at[extra.log] == result.sight && !classifier_.is_duplicate(extra);
          })->arrival.at();
    }
    row.capture_duplicates += result.capture_duplicates;
    if (result.duplicates != 0 && row.duplicated == 0) row.first_duplicate_original = first;
    row.duplicated += result.duplicates;
  }

  const MatchInput& input_;
  StreamLedger& ledger_;
  StreamTotals& totals_;
  Classifier classifier_;
  DelayMeter delays_;
  std::vector<RowState> rows_;
  std::vector<std::pair<uint32_t, bool>> changed_;  // rows, and whether the message is misdelivered there
  CountedMessage faulty_;                           // the last message that was not plain
  size_t step_ = 0;
  uint32_t run_ = 0;
  int64_t shift_ = 0;
  Time last_time_ = 0;
};

}  // namespace

StreamLedger add_up(const MatchInput& input, StreamLedger ledger, Time watermark, Spool& spool) {
  Counter(input, ledger, watermark, spool).run();
  return ledger;
}

}  // namespace mcscope::analyzer
