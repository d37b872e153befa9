#include "analyzer/ledger/delay_meter.hpp"

#include <algorithm>

namespace mcscope::analyzer {

DelayMeter::DelayMeter(const MatchInput& input, bool last_pass) : input_(input), last_pass_(last_pass) {
  constexpr size_t kMostRows = 1 << 12;
  const std::vector<PlaceLog>& logs = input.logs.places;
  const size_t rows = logs.size() * input.analysis.streams.size();
  const auto is_blurred = [](const PlaceLog& entry) { return !entry.log.detail.shows_spacing(); };
  if (logs.size() < 2 || rows > kMostRows || std::ranges::any_of(logs, is_blurred)) return;
  uint64_t longest = 0;
  for (size_t log = 0; log < logs.size(); ++log) {
    longest = std::max(longest, logs[log].log.size());
    if (input.at_sender(log) && !sender_) sender_ = log;
  }
  stride_ = longest / std::clamp<size_t>((1 << 18) / rows, 100, 4000) + 1;
  until_next_ = 1;
  by_log_.resize(logs.size());
}

void DelayMeter::sample(const Message& message) {
  // Uneven strides, so that they do not fall in step with a sender's bursts.
  until_next_ = stride_ / 2 + 1 + mix(++samples_, 0) % stride_;
  const auto present = [](const Sight& sight) { return sight.state == Sight::State::present; };
  if (sender_ ? !present(message.at[*sender_]) : std::ranges::count_if(message.at, present) < 2) return;
  const size_t from = sender_.value_or(message.origin);
  for (size_t log = 0; log < by_log_.size(); ++log) {
    const Sight& sight = message.at[log];
    if (present(sight) && log != sender_ && input_.clock(log).domain == input_.clock(from).domain)
      by_log_[log].add(message.time, sight.first.time - message.at[from].first.time);
  }
}

void DelayMeter::finish(std::span<Row> rows) {
  for (Row& row : rows) {
    const std::optional<uint32_t> log = input_.logs.log_of(row.place);
    if (by_log_.empty() || !log) continue;
    Timing timing = row.timing ? *row.timing : Timing{};
    timing.delays.merge(by_log_[*log]);
    if (const auto delay = timing.delays.percentiles()) timing.delay = delay;
    if (last_pass_) timing.delays = {};
    if (timing.delay || !last_pass_) row.timing = std::make_shared<Timing>(std::move(timing));
  }
}

}  // namespace mcscope::analyzer
