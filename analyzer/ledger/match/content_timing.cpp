// Equal messages can be told apart only by order and time. An arrival that is later than the next of them was
// either held up, or follows a loss.
#include <algorithm>

#include "analyzer/align/log_search.hpp"
#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {

// Nothing where timing does not decide.
std::optional<ContentCursor::Candidates> ContentCursor::by_timing(const Arrival& arrival) {
  if (const auto anchored = before_anchor(arrival)) return anchored;
  const Time expected = arrival.time - lag_;
  const Time latest = std::max(expected, arrival.time) + slack_;
  const auto open = [&](int64_t position) {
    return is_open(arrival, window_->at(position)) && wanted(window_->at(position));
  };
  // The last heartbeats have no distinct message after them. While a queue changes, only the order is left.
  if (traits_.mostly_distinct && !steady_ && cursor_ < window_->end() && open(cursor_) &&
      !is_quick_repeat(arrival))
    return Candidates{&window_->at(cursor_), nullptr, true};
  int64_t first = cursor_;
  while (first < window_->end() && window_->at(first).identity.time <= latest && !open(first)) ++first;
  if (first == window_->end() || window_->at(first).identity.time > latest) return std::nullopt;
  const Duration late = expected - window_->at(first).identity.time;
  const bool confirmed = index_ + 1 < size_ || is_quick_repeat(arrival);
  if (late < -jitter_ && steady_ && confirmed && keeps_rhythm(index_ + 1, cursor_)) {  // one too many
    Pending* previous = last_.get();
    return Candidates{nullptr,
                      previous != nullptr && same(arrival, *previous) && is_copy(arrival, *previous, false)
                          ? previous
                          : nullptr};
  }
  int64_t chosen = first;
  if (late > jitter_) {
    const int64_t on_time = window_->position_at(expected - jitter_, first);
    if (on_time < window_->end() && open(on_time) &&
        window_->at(on_time).identity.time <= expected + jitter_ && keeps_rhythm(index_ + 1, on_time + 1)) {
      chosen = on_time;
    } else if (!sets_the_pace(arrival, first)) {
      for (chosen += passable(first); !open(chosen);) --chosen;
    }
  }
  if (arrival.time - window_->at(chosen).identity.time > kLongestQueue) return std::nullopt;
  return Candidates{&window_->at(chosen), nullptr, true};
}

bool ContentCursor::is_quick_repeat(const Arrival& arrival) const {
  const Pending* previous = last_.get();
  return previous != nullptr && same(arrival, *previous) && !lacks(*previous) &&
         arrival.time - previous->message.at[log_].first.time < traits_.spacing / 4;
}

// A heartbeat lies before the next distinct message, and leaves room there for the heartbeats between them.
std::optional<ContentCursor::Candidates> ContentCursor::before_anchor(const Arrival& arrival) {
  constexpr uint64_t kLookAhead = 32;
  const Pending* anchor = nullptr;
  const ContentKey& key = window_->key(likeness_.index);
  Duration anchors_lag = 0;
  size_t following = 0;
  Time next_equal = 0;
  for (uint64_t index = index_ + 1; index < std::min(size_, index_ + kLookAhead) && anchor == nullptr;
       ++index) {
    const Arrival later = arrival_at(index);
    if (later.is_inner_segment()) return std::nullopt;
    bool several = false;
    if (same_content(later, arrival) || (likeness_.coarse && key.of(later) == key.of(arrival))) {
      if (following++ == 0) next_equal = later.time;
    } else if (const Pending* equal = only_equal(later, several);
               equal != nullptr && equal->position >= cursor_ && lacks(*equal)) {
      anchor = equal;
      anchors_lag = later.time - equal->identity.time;
    }
  }
  if (anchor == nullptr) return std::nullopt;
  const Duration lag = first_match_ == INT64_MAX ? anchors_lag : lag_;
  const auto distance = [&](const Pending* pending, Time time) {
    return std::abs(time - lag - pending->identity.time);
  };
  Pending* best = nullptr;
  Pending* first = nullptr;
  Pending* on_time = nullptr;
  for (int64_t position = anchor->position; position-- > cursor_;) {
    Pending& pending = window_->at(position);
    if (!is_open(arrival, pending)) continue;
    first = &pending;
    if (distance(&pending, arrival.time) <= jitter_) on_time = &pending;
    if (following > 0 && following-- > 0) continue;
    if (best != nullptr && distance(&pending, arrival.time) > distance(best, arrival.time)) break;
    best = &pending;
  }
  // There are more arrivals than messages, so the first message goes to the one that fits it.
  if (best == nullptr && first != nullptr) {
    const Duration next_distance = distance(first, next_equal);
    const Duration queueing = next_distance < traits_.spacing / 16 ? 0 : std::abs(anchors_lag - lag);
    if (distance(first, arrival.time) <= next_distance + queueing) best = first;
  }
  // The room that it left was for a copy of itself.
  if (on_time != nullptr && best != nullptr && distance(best, arrival.time) > traits_.spacing / 2 &&
      std::abs(anchors_lag - lag) <= jitter_ && jitter_ * 4 < traits_.spacing)
    best = on_time;
  // A copy, followed by the loss of the next heartbeat, fits too.
  if (best == nullptr ||
      (is_quick_repeat(arrival) && best->identity.time > arrival.time - std::min<Duration>(lag, 0) + slack_))
    return surplus(arrival);
  return Candidates{best, nullptr, true};
}

// The distinct messages around it leave it no room. It changed places with one of them, or is a copy, or is
// one that the leader lacks.
ContentCursor::Candidates ContentCursor::surplus(const Arrival& arrival) {
  const Time expected = arrival.time - lag_;
  const Candidates behind = look_back(arrival, nullptr);
  if (behind.original != nullptr && is_copy(arrival, *behind.original, false) &&
      arrival.time - behind.original->message.at[log_].first.time < traits_.spacing / 4)
    return {nullptr, behind.original};
  if (first_match_ == INT64_MAX) return {};
  if (const int64_t on_time = window_->position_at(expected - jitter_, cursor_);
      jitter_ * 4 < traits_.spacing && on_time < window_->end() && is_open(arrival, window_->at(on_time)) &&
      window_->at(on_time).identity.time <= expected + jitter_)
    return {&window_->at(on_time), nullptr, true};
  if (behind.match != nullptr && behind.match->position > std::max(first_match_, cursor_ - kFurthestSwap) &&
      expected - behind.match->identity.time < kLongestDelay)
    return {behind.match, nullptr, true};
  const bool copy = behind.original != nullptr && is_copy(arrival, *behind.original, false);
  return {nullptr, copy ? behind.original : nullptr};
}

// Whether the arrivals from `index` on have their messages, from `position` on, at the present delay. After a
// loss they do, and not when a queue lets go of what it held.
bool ContentCursor::keeps_rhythm(uint64_t index, int64_t position) {
  constexpr uint64_t kConfirming = 12;
  if (jitter_ * 4 > traits_.spacing) return false;
  const uint64_t end = std::min(size_, index + kConfirming);
  uint64_t out_of_step = 0;
  for (uint64_t at = index; at < end; ++at) {
    const Time expected = arrival_at(at).time - lag_;
    const int64_t next = window_->position_at(expected - jitter_, position);
    if (next == window_->end()) break;
    if (window_->at(next).identity.time <= expected + jitter_) {
      position = next + 1;
    } else {
      ++out_of_step;
    }
  }
  return out_of_step * 4 <= end - index;
}

// Clocks that are known to agree leave the path's own delay to be learnt from the first arrival.
bool ContentCursor::sets_the_pace(const Arrival& arrival, int64_t position) {
  const Duration delay = arrival.time - window_->at(position).identity.time;
  if (index_ != 0 || delay > slack_) return false;
  lag_ = delay;
  if (!keeps_rhythm(1, position + 1)) lag_ = 0;
  return lag_ != 0;
}

// How many messages, from `position` on, can have been lost: no later arrival may precede its message, and
// the log must be shorter than the leader's by as many.
int64_t ContentCursor::passable(int64_t position) {
  constexpr uint64_t kLookAhead = 1024;
  if (index_ < none_passable_before_) return 0;
  if (!lacking_) {
    const Clock& leaders_clock = input_->clock(traits_.leader);
    const ArrivalLog& leader = input_->logs.places[traits_.leader].log;
    ArrivalReader theirs(leader);
    const uint64_t sent = first_from(theirs, leaders_clock, arrival_at(size_ - 1).time + jitter_);
    // Either they ended together, perhaps in a queue, or what came after the leader's end does not count.
    const uint64_t own =
        first_from(arrivals_, input_->clock(log_), leaders_clock.to_common(leader.when.to) + slack_);
    lacking_ = size_ == leader.size() ? 0 : static_cast<int64_t>(sent) - static_cast<int64_t>(own);
  }
  int64_t most = *lacking_ - skipped_ - (position - cursor_);
  int64_t reached = position;
  for (uint64_t ahead = 0; ahead < kLookAhead && index_ + ahead < size_ && most > 0; ++ahead) {
    const Time time = arrival_at(index_ + ahead).time - std::min<Duration>(lag_, 0) + jitter_;
    while (reached < window_->end() && window_->at(reached).identity.time <= time) ++reached;
    if (reached == window_->end() && ahead > 0) break;
    most = std::min(most, reached - position - static_cast<int64_t>(ahead) - 1);
    if (most <= 0) none_passable_before_ = index_ + ahead;
  }
  return std::max<int64_t>(most, 0);
}

}  // namespace mcscope::analyzer
