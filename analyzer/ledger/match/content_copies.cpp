// Whether an arrival with the content of an earlier one is a copy of it, or was sent again.
#include <algorithm>

#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {
namespace {

// Without IP IDs, a repeat is taken for a copy only within this time.
constexpr Duration kQuickRepeat = 10 * kMillisecond;

}  // namespace

// A sender that starts over repeats its payloads from the first on, and perhaps its IP IDs too.
bool ContentCursor::replays(const Arrival& arrival, const Pending& pending) {
  if (arrival.time - pending.message.at[log_].first.time < kSecond) return false;
  // A leader that still watches would show it too.
  if (!leads_ && input_->place(traits_.leader).watched.contains(arrival.time)) return false;
  if (index_ + 2 < size_ && same_content(arrival, arrivals_[0]))
    replaying_ = same_content(arrivals_[index_ + 1], arrivals_[1]) &&
                 same_content(arrivals_[index_ + 2], arrivals_[2]);
  return replaying_;
}

// Whether they may have, at the pace of the last few.
bool ContentCursor::ip_ids_wrapped_since(const Pending& pending) {
  constexpr uint64_t kSteps = 8;
  if (index_ <= kSteps) return true;
  std::array<int, kSteps> steps{};
  for (uint64_t back = 0; back < kSteps; ++back)
    steps[back] =
        static_cast<uint16_t>(arrivals_[index_ - back - 1].ip_id - arrivals_[index_ - back - 2].ip_id);
  std::ranges::sort(steps);
  return steps[kSteps / 2] * std::max<int64_t>(cursor_ - pending.position, 1) > 1 << 14;
}

bool ContentCursor::keeps_own_beat() {
  if (index_ == 0 || index_ + 1 == size_) return false;
  const auto is_beat = [&](Duration gap) {
    return gap > 0 && gap / 2 < traits_.spacing && gap * 4 > traits_.spacing * 3 &&
           gap * 2 < traits_.spacing * 3;
  };
  const Time time = arrivals_[index_].time;
  return is_beat(time - arrivals_[index_ - 1].time) && is_beat(arrivals_[index_ + 1].time - time);
}

// Whether an arrival that equals a message which this place already has is that message again, or a new send.
bool ContentCursor::is_copy(const Arrival& arrival, const Pending& pending, bool unique) {
  const Arrival& first = pending.message.at[log_].first;
  const Duration age = arrival.time - first.time;
  const std::vector<MarkingUse>& markings = input_->logs.places[log_].log.markings;
  if (sends_) return false;
  const bool distinct = unique && traits_.mostly_distinct;
  // Where IP IDs are random, two heartbeats may have the same. If this one keeps the beat, the other logs
  // decide.
  const bool by_chance = input_->logs.places[log_].log.ip_ids_back * 3 > size_ && traits_.mostly_distinct &&
                         input_->logs.places.size() > 1 && (leads_ || !unique) && keeps_own_beat();
  // Some senders count only within one segmented send, from 0.
  if (sees_ip_ids_ && !by_chance && arrival.ip_id == first.ip_id && (arrival.ip_id != 0 || distinct))
    return age < kSecond ||
           (age < kLatestCopy && !input_->at_sender(log_) && (distinct || !ip_ids_wrapped_since(pending)));
  if (differing_vantage(markings[arrival.marking].marking, markings[first.marking].marking))
    return age < kQuickRepeat;
  if (input_->at_sender(log_)) return false;

  bool witnessed = false;
  for (uint32_t log = 0; log < pending.message.at.size(); ++log) {
    const Sight& sight = pending.message.at[log];
    const Place& place = input_->place(log);
    if (log == log_ || sight.state != Sight::State::present) continue;
    witnessed = true;
    // The sender, or this QP's own port, would have seen another send.
    const bool own_port =
        completions_ && place.kind == PlaceKind::wire && place.point == input_->place(log_).point;
    const Interval since{sight.first.time, std::max(sight.first.time, arrival.time - slack_)};
    if (!place.recorded_fully(since)) continue;
    if ((input_->at_sender(log) || own_port) && (age < kSecond || completions_ || unique)) return true;
  }
  if (!witnessed) return false;
  // The others have not been laid this far, so the leader's repeats wait for LateCopies.
  // So do those that only a sum of 16 bits shows to be repeats.
  const bool by_sum = index_ > 0 && arrivals_[index_ - 1].body == arrival.body;
  return (distinct && !leads_ && !by_sum && age < kLatestCopy) ||
         (!completions_ && age < std::min(kQuickRepeat, traits_.spacing / 4));
}

}  // namespace mcscope::analyzer
