// Finds the messages in the window that an arrival may be.
#include <algorithm>

#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {

Pending* ContentCursor::only_equal_in(size_t index, const Arrival& arrival, bool& several,
                                      bool& too_long) const {
  // An IP ID from the past is worth a longer search.
  const auto id_step = static_cast<int16_t>(arrival.ip_id - last_ip_id_);
  const int longest_chain = sees_ip_ids_ && id_step < 0 && id_step > -8192 ? 1024 : 64;
  Pending* equal = nullptr;
  // Those whose IP IDs were rewritten count only if no other has this one.
  Pending* unlabelled = nullptr;
  int unlabelled_count = 0;
  Pending* pending = window_->newest_like(arrival, index);
  int steps = 0;
  for (; steps < longest_chain && pending != nullptr; ++steps, pending = pending->older[index].get()) {
    if (!same(arrival, *pending)) continue;
    if (compares_ip_ids_ && !pending->has_ip_id) {
      unlabelled = pending;
      ++unlabelled_count;
    } else if (std::exchange(equal, pending) != nullptr) {
      break;
    }
  }
  too_long = pending != nullptr && steps == longest_chain;
  several = pending != nullptr || (equal == nullptr && unlabelled_count > 1);
  return several ? nullptr : equal != nullptr ? equal : unlabelled;
}

Pending* ContentCursor::only_equal(const Arrival& arrival, bool& several) const {
  constexpr int64_t kNear = 16;
  bool too_long = false;
  Pending* equal = only_equal_in(0, arrival, several, too_long);
  if (!too_long || likeness_.index == 0) return equal;
  equal = only_equal_in(likeness_.index, arrival, several, too_long);
  // That index misplaces a message that the leader lacks and a log with a coarser digest has.
  for (int64_t position = cursor_;
       equal == nullptr && !several && position < std::min(window_->end(), cursor_ + kNear); ++position) {
    Pending& pending = window_->at(position);
    several = !pending.is_at(traits_.leader) && same(arrival, pending);
  }
  return equal;
}

// Where only 16 bits tell messages apart, one that the leader lacks may seem to be another. That one is then
// off in time, and the next arrivals do not go on from it.
bool ContentCursor::is_by_chance(const Arrival& arrival, const Pending& pending) {
  if (pending.position == cursor_ || index_ + 1 == size_ || (compares_ip_ids_ && pending.has_ip_id) ||
      (arrival.held == pending.identity.held && arrival.body != arrivals_[index_ + 1].body))
    return false;
  // LateCopies weighs such a lone straggler when the other logs have been laid.
  if (cursor_ - pending.position > kFewToCollide && traits_.mostly_distinct && !completions_ && !sends_ &&
      !input_->logs.places[traits_.leader].numbered) {
    const Pending* previous = last_.get();
    const int64_t step = previous != nullptr ? pending.position - previous->position : 0;
    if ((step <= 0 || step > kFurthestSwap) && !goes_on_from(pending)) return true;
  }
  if (!timed_ || std::abs(arrival.time - lag_ - pending.identity.time) <= jitter_ + traits_.spacing / 4)
    return false;
  // One that the leader's capture covers was held up, if it is late.
  if (pending.position < cursor_) return !leader_covers(arrival);
  return !goes_on_from(pending) && pending.identity.time > arrival.time - lag_ &&
         pending.position + 1 < window_->end();
}

bool ContentCursor::goes_on_from(const Pending& pending) {
  for (uint64_t index = index_ + 1; index < std::min<uint64_t>(size_, index_ + 4); ++index) {
    const Arrival later = arrival_at(index);
    for (int64_t position = pending.position + 1;
         position < std::min(window_->end(), pending.position + kFurthestSwap); ++position) {
      const Pending& other = window_->at(position);
      if (later.is_inner_segment() || same(later, other)) return true;
    }
  }
  return false;
}

bool ContentCursor::leader_covers(const Arrival& arrival) const {
  const Time end = input_->clock(traits_.leader).to_common(input_->logs.places[traits_.leader].log.when.to);
  return arrival.time - lag_ <= end + jitter_ || cursor_ < window_->end() ||
         input_->place(traits_.leader).watched.contains(arrival.time);
}

// A capture that starts late may start with a heartbeat. The first message after it that has no twin says
// which.
Pending* ContentCursor::first_match(const Arrival& arrival) {
  constexpr int64_t kReach = 16;
  for (int64_t ahead = 1; ahead < kReach && static_cast<uint64_t>(ahead) < size_; ++ahead) {
    bool several = false;
    const Pending* anchor = only_equal(arrivals_[ahead], several);
    if (anchor == nullptr || several || same(arrival, *anchor)) continue;
    for (int64_t position = std::max(cursor_, anchor->position - ahead); position < anchor->position;
         ++position) {
      if (same(arrival, window_->at(position))) return &window_->at(position);
    }
    break;
  }
  return nullptr;
}

ContentCursor::Candidates ContentCursor::candidates(const Arrival& arrival) {
  if (arrival.is_inner_segment()) return for_inner_segment(arrival);
  if (index_ == 0 && !leads_ && !completions_ && !sends_ && !timed_) {
    if (Pending* first = first_match(arrival)) return {first};
  }
  const Interval due{(completions_ ? batch_before_ : arrival.time) - slack_,
                     arrival.time + (sends_ ? kSecond : slack_)};
  if (cursor_ < window_->end()) {
    Pending& next = window_->at(cursor_);
    const bool labelled = traits_.mostly_distinct || (compares_ip_ids_ && next.has_ip_id);
    const bool in_time =
        timed_ ? std::abs(arrival.time - lag_ - next.identity.time) <= (labelled ? slack_ : jitter_)
               : next.message.time <= due.to && (next.message.time >= due.from || skipped_ >= shortfall_);
    // A heartbeat among distinct messages, or at a capture's start, is placed by those that follow it.
    const bool on_the_beat = steady_ && jitter_ * 8 < traits_.spacing &&
                             std::abs(arrival.time - lag_ - next.identity.time) <= jitter_;
    const bool placed_by_others =
        timed_ &&
        (first_match_ == INT64_MAX || (traits_.mostly_distinct && !on_the_beat &&
                                       (next.alike || (heartbeat_ && same_content(arrival, *heartbeat_)))));
    if (in_time && !placed_by_others && same(arrival, next) && wanted(next)) return {&next};
  }

  bool several = false;
  Pending* equal = only_equal(arrival, several);
  Candidates found;
  if (several) {
    found = among_equals(arrival, due);
    found.alike = true;
    if (!likeness_.coarse) heartbeat_ = arrival;
  } else if (equal != nullptr && !lacks(*equal)) {
    if (is_copy(arrival, *equal, true) && !replays(arrival, *equal)) found.original = equal;
    if (found.original == nullptr) found.alike = equal->alike = true;
  } else if (equal != nullptr && !is_by_chance(arrival, *equal)) {
    const Duration delay = arrival.time - equal->identity.time;
    const bool in_line = timed_ && equal->position >= cursor_ && std::abs(delay) < kLongestQueue;
    if (traits_.mostly_distinct || completions_ || (compares_ip_ids_ && equal->has_ip_id) || in_line ||
        std::abs(delay - lag_) < kLongestDelay)
      found.match = equal;
  }
  if (traits_.inner_segments && found.match == nullptr && found.original == nullptr) {
    if (Pending* segment = inner_segment_for(arrival)) return {segment};
  }
  return found;
}

// The first equal message that is due; else one that is overdue, a copy of the last, or one that was not
// wanted here.
ContentCursor::Candidates ContentCursor::among_equals(const Arrival& arrival, const Interval& due) {
  // This log may tell apart what the leader's cannot: by IP IDs that the leader's do not share, or by sums.
  constexpr int64_t kReach = 256;
  if (sees_ip_ids_ && !compares_ip_ids_ && !completions_ && arrival.ip_id != 0 &&
      static_cast<int16_t>(arrival.ip_id - last_ip_id_) <= 0) {
    for (int64_t position = cursor_; position-- > std::max(window_->begin(), cursor_ - kReach);) {
      Pending& pending = window_->at(position);
      if (!lacks(pending) && pending.message.at[log_].first.ip_id == arrival.ip_id &&
          same(arrival, pending) && is_copy(arrival, pending, false))
        return {nullptr, &pending};
    }
  }
  if (Pending* previous = last_.get();
      previous != nullptr && !completions_ && !lacks(*previous) && same(arrival, *previous)) {
    const ArrivalLog& own = input_->logs.places[log_].log;
    if (own.repeats * 4 < size_ && own.summed == size_ &&
        (previous->identity.flags & Arrival::kSummed) == 0 &&
        same_content(arrival, previous->message.at[log_].first) && is_copy(arrival, *previous, false))
      return {nullptr, previous};
  }
  if (const auto timed = timed_ ? by_timing(arrival) : std::nullopt) return *timed;
  Pending* passed = nullptr;
  Pending* unwanted = nullptr;
  for (int64_t position = cursor_; position < window_->end() && window_->at(position).message.time <= due.to;
       ++position) {
    Pending& pending = window_->at(position);
    if (!same(arrival, pending) || !lacks(pending)) continue;
    (wanted(pending) ? passed : unwanted) = &pending;
    const bool may_pass = pending.message.time < due.from && skipped_ + position - cursor_ < shortfall_;
    if (passed != nullptr && !may_pass) return {passed, nullptr, true};
  }

  const Candidates behind = look_back(arrival, passed);
  Pending* overdue = behind.match == nullptr && completions_ ? next_in_line(arrival) : behind.match;
  if (overdue != nullptr && completions_) return {overdue, nullptr, true};
  const bool copy = behind.original != nullptr && is_copy(arrival, *behind.original, false);
  const bool near =
      overdue != nullptr && arrival.time - overdue->message.time < std::max(kLongestDelay, slack_) &&
      (!timed_ || overdue->position >= cursor_ ||
       (overdue->position > std::max(first_match_, cursor_ - kFurthestSwap) && leader_covers(arrival)));
  if (near && (!copy || overdue->position >= cursor_)) return {overdue, nullptr, true};
  if (unwanted != nullptr && (completions_ || unwanted->message.time >= due.from))
    return {unwanted, nullptr, true};
  return {nullptr, copy ? behind.original : nullptr};
}

// The last equal message that this place has, and the last that it lacks unless `overdue` is one already.
ContentCursor::Candidates ContentCursor::look_back(const Arrival& arrival, Pending* overdue) {
  constexpr int64_t kOwnReach = 8;
  constexpr int64_t kReach = 256;
  Pending* previous = nullptr;
  for (int64_t back = 1; back <= std::min(std::ssize(insertions_), kOwnReach) && previous == nullptr;
       ++back) {
    if (same(arrival, *insertions_.end()[-back].pending)) previous = insertions_.end()[-back].pending;
  }
  // A slow program may be any distance behind.
  const int64_t reach = leads_ ? kOwnReach : completions_ && skipped_ != 0 ? cursor_ : kReach;
  const int64_t last = std::max(window_->begin(), cursor_ - reach);
  const auto content_of = [&](const Arrival& one) {
    const bool has_checks = (one.flags & (Arrival::kSummed | Arrival::kHasWordBits)) != 0;
    return std::tuple(one.length, one.body, one.head, one.held, one.flags, has_checks ? one.number : 0,
                      compares_ip_ids_ ? one.ip_id : 0);
  };
  const bool searched = none_overdue_ && content_of(none_overdue_->like) == content_of(arrival);
  const int64_t unsearched = searched ? none_overdue_->before : last;
  for (int64_t position = cursor_ - 1;
       position >= last && (previous == nullptr || (overdue == nullptr && position >= unsearched));
       --position) {
    Pending& pending = window_->at(position);
    if (!same(arrival, pending)) continue;
    if (previous == nullptr && !lacks(pending)) previous = &pending;
    if (overdue == nullptr && lacks(pending) && wanted(pending)) overdue = &pending;
  }
  if (overdue == nullptr && last == window_->begin()) none_overdue_ = {arrival, cursor_};
  return {overdue, previous};
}

// Clocks aligned by identical messages are only roughly right, so a completion may seem to precede its
// message. It is surplus only when no equal message is left.
Pending* ContentCursor::next_in_line(const Arrival& arrival) const {
  for (int64_t position = cursor_;
       position < window_->end() && window_->at(position).message.time <= arrival.time + kSecond;
       ++position) {
    Pending& pending = window_->at(position);
    if (!same(arrival, pending) || !lacks(pending) || !wanted(pending)) continue;
    return input_->place(pending.message.origin).watched.contains(arrival.time) ? &pending : nullptr;
  }
  return nullptr;
}

}  // namespace mcscope::analyzer
