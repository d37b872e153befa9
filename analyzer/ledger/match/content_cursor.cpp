#include "analyzer/ledger/match/content_cursor.hpp"

#include <algorithm>

#include "analyzer/align/log_search.hpp"

namespace mcscope::analyzer {
namespace {

// Without IP IDs, a repeat is taken for a copy only within this time.
constexpr Duration kQuickRepeat = 10 * kMillisecond;
// Completions this close together came from one poll.
constexpr Duration kOnePoll = 20 * kMicrosecond;

}  // namespace

ContentCursor::ContentCursor(const MatchInput& input, uint32_t log, IntervalSet wanted)
    : input_(&input),
      log_(log),
      clock_(input.clock(log)),
      arrivals_(input.logs.places[log].log),
      size_(input.logs.places[log].log.size()),
      wanted_(std::move(wanted)),
      completions_(input.place(log).kind == PlaceKind::qp || input.place(log).kind == PlaceKind::mirror),
      sends_(input.place(log).kind == PlaceKind::sending),
      sees_ip_ids_(input.sees_ip_ids(log)),
      compares_ip_ids_(sees_ip_ids_) {}

ContentCursor::Rank ContentCursor::rank(bool poor) {
  const ArrivalLog& log = input_->logs.places[log_].log;
  int role = input_->at_sender(log_) ? 1 : 2;
  if (sends_ || completions_) role = sends_ ? 0 : 3;
  const bool disordered = sees_ip_ids_ && log.ip_ids_back > 0 && log.ip_ids_back * 4 < size_;
  return {role, poor, disordered, !sees_ip_ids_ && log.repeats > 0 && has_quick_repeats(),
          -static_cast<int64_t>(size_)};
}

bool ContentCursor::has_quick_repeats() {
  const Duration spacing = (time_ahead(size_ - 1) - time_ahead(0)) / static_cast<Duration>(size_);
  Arrival last = arrivals_[0];
  for (uint64_t i = 1; i < size_; ++i) {
    const Arrival arrival = arrivals_[i];
    if (arrival.time - last.time < spacing / 4 && same_content(arrival, last)) return true;
    last = arrival;
  }
  return false;
}

void ContentCursor::start(MessageWindow& window, const StreamTraits& traits, bool leads) {
  window_ = &window;
  traits_ = traits;
  leads_ = leads;
  slack_ = 2 * traits.uncertainty + (completions_ ? 200 * kMicrosecond : kMillisecond);
  timed_ = !leads && !completions_ && !sends_ && input_->place(traits.leader).kind == PlaceKind::wire &&
           input_->clock(traits.leader).domain == input_->clock(log_).domain;
  jitter_ = input_->clock(log_).uncertainty + input_->clock(traits.leader).uncertainty + 3 * kMicrosecond;
  // On a wire, time is the better guide, and copies may make up for losses.
  shortfall_ = static_cast<int64_t>(completions_ ? traits.longest - size_ : traits.longest);
}

IntactFields ContentCursor::calibrate(const ContentCursor& leader) {
  constexpr uint64_t kProbes = 6;
  constexpr uint64_t kReach = 256;
  const ArrivalLog& own = input_->logs.places[log_].log;
  const ArrivalLog& theirs = input_->logs.places[leader.log_].log;
  const Clock& their_clock = input_->clock(leader.log_);
  const bool ip_ids = sees_ip_ids_ && leader.sees_ip_ids_;
  const bool sums = own.summed != 0 && theirs.summed != 0;
  IntactFields intact{.ip_ids = ip_ids};
  ArrivalReader others(theirs);
  const uint64_t begin =
      ip_ids || sums ? first_from(arrivals_, input_->clock(log_), their_clock.to_common(theirs.when.from))
                     : size_;
  const uint64_t end = ip_ids || sums
                           ? first_from(arrivals_, input_->clock(log_),
                                        their_clock.to_common(theirs.when.to) + kMillisecond, begin)
                           : size_;
  // Of the probes whose payload starts alike at the leader, how many are there with the same field, too.
  int found = 0;
  int same_id = 0;
  int summed = 0;
  int same_sum = 0;
  uint64_t near = 0;
  const auto probe = [&](uint64_t index) {
    Arrival arrival = arrival_at(index);
    if (arrival.is_inner_segment()) return;
    const bool has_sum =
        sums && (std::exchange(arrival.flags, arrival.flags & ~Arrival::kSummed) & Arrival::kSummed) != 0;
    near = first_from(others, their_clock, arrival.time - slack_, near);
    bool any = false;
    bool id = false;
    bool sum = false;
    for (uint64_t step = 0; step < 2 * kReach && !((id || !ip_ids) && (sum || !has_sum) && any); ++step) {
      const uint64_t at = step < kReach ? near + step : near - 1 - (step - kReach);
      if (at >= theirs.size()) step = step < kReach ? kReach - 1 : 2 * kReach;
      if (at >= theirs.size() || others.at(at).is_inner_segment() || !same_content(arrival, others.at(at)))
        continue;
      const Arrival& other = others.at(at);
      any = true;
      id = id || other.ip_id == arrival.ip_id;
      sum = sum || (other.flags & Arrival::kSummed) == 0 || other.sum() == arrival.sum();
    }
    found += any;
    same_id += id;
    summed += any && has_sum;
    same_sum += has_sum && sum;
  };
  // In three places, since the clocks may be wrong about where the leader begins.
  const uint64_t stride = std::max<uint64_t>((end - begin) / 3, 2 * kProbes);
  for (uint64_t from = begin; from < end; from += stride) {
    const int before = found;
    for (uint64_t index = from; index < std::min(end, from + kReach / 4) && found - before < int{kProbes};
         ++index)
      probe(index);
  }
  // Among equal payloads, a probe that the leader lost is found with another's fields.
  const bool distinct = theirs.repeats * 100 <= theirs.size() && own.repeats * 100 <= own.size();
  intact.ip_ids = ip_ids && same_id * (distinct ? 4 : 12) >= found * 3;
  intact.sums = same_sum * 4 >= summed;
  compares_ip_ids_ = intact.ip_ids;
  if (!intact.sums) kept_flags_ = static_cast<uint8_t>(~Arrival::kSummed);
  return intact;
}

void ContentCursor::set_likeness(const Likeness& likeness) {
  likeness_ = likeness;
  if (likeness.blind) traits_.mostly_distinct = false;
}

void ContentCursor::hold() { held_ = cursor_ > window_->begin() ? &window_->at(cursor_ - 1) : nullptr; }

void ContentCursor::resume() {
  if (held_ != nullptr) cursor_ = held_->position + 1;
  if (!insertions_.empty()) cursor_ = std::max(cursor_, insertions_.back().pending->position + 1);
  insertions_.clear();
}

bool ContentCursor::same(const Arrival& arrival, const Pending& pending) const {
  if (!same_content(arrival, pending.identity) || !pending.has_content() ||
      (compares_ip_ids_ && pending.has_ip_id && arrival.ip_id != pending.identity.ip_id))
    return false;
  // Its own copy may hold more to compare than the leader's.
  const Arrival& own = pending.message.at[log_].first;
  return lacks(pending) || own.held != arrival.held || same_content(arrival, own);
}

bool ContentCursor::wanted(const Pending& pending) const {
  return wanted_.empty() ||
         wanted_.overlaps({pending.message.time - slack_ / 2, pending.message.time + slack_ / 2});
}

void ContentCursor::lay(Time horizon, uint64_t most, uint32_t run) {
  cursor_ = std::max(cursor_, window_->begin());
  size_t unbounded = 0;  // the first insertion that no later match bounds yet
  for (const uint64_t end = index_ + std::min(most, size_ - index_); index_ < end; ++index_) {
    const Arrival arrival = arrival_at(index_);
    const bool beyond = arrival.time - lag_ > horizon;
    if (beyond && !completions_ && !timed_) break;
    if (arrival.time - last_time_ > kOnePoll) batch_before_ = last_time_;
    last_time_ = arrival.time;
    if (input_->is_corrupt(log_, arrival)) continue;

    const Candidates found = candidates(arrival);
    // What a stalled program or a queue held must not wait for the window to reach the time at which it came.
    if (beyond &&
        (found.match == nullptr || found.match->identity.time > horizon || (timed_ && found.interchangeable)))
      break;
    if (found.match != nullptr) {
      for (; found.match->position >= cursor_ && unbounded < insertions_.size(); ++unbounded)
        insertions_[unbounded].before = found.match->position;
      match(arrival, *found.match, found.interchangeable);
    } else if (found.original != nullptr) {
      found.original->message.extras.push_back({log_, arrival});
      last_ = {found.original, found.original->serial};
    } else {
      insertions_.push_back({&create(arrival, run), INT64_MAX});
      insertions_.back().pending->alike = found.alike;
    }
    if (found.original == nullptr) last_ip_id_ = arrival.ip_id;
  }
}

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
  constexpr int64_t kReach = 8;
  if (!timed_ || pending.position == cursor_ || index_ + 1 == size_ ||
      (compares_ip_ids_ && pending.has_ip_id) ||
      std::abs(arrival.time - lag_ - pending.identity.time) <= jitter_ + traits_.spacing / 4)
    return false;
  if (arrival.held == pending.identity.held && arrival.body != arrivals_[index_ + 1].body) return false;
  // One that the leader's capture covers was held up, if it is late.
  if (pending.position < cursor_) return !leader_covers(arrival);
  for (uint64_t index = index_ + 1; index < std::min<uint64_t>(size_, index_ + 4); ++index) {
    const Arrival later = arrival_at(index);
    for (int64_t position = pending.position + 1;
         position < std::min(window_->end(), pending.position + kReach); ++position) {
      if (later.is_inner_segment() || same(later, window_->at(position))) return false;
    }
  }
  return pending.identity.time > arrival.time - lag_ && pending.position + 1 < window_->end();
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
ContentCursor::Candidates ContentCursor::look_back(const Arrival& arrival, Pending* overdue) const {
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
  for (int64_t position = cursor_ - 1; position >= last && (previous == nullptr || overdue == nullptr);
       --position) {
    Pending& pending = window_->at(position);
    if (!same(arrival, pending)) continue;
    if (previous == nullptr && !lacks(pending)) previous = &pending;
    if (overdue == nullptr && lacks(pending) && wanted(pending)) overdue = &pending;
  }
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
    return gap * 4 > traits_.spacing * 3 && gap * 2 < traits_.spacing * 3;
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
    const auto was_blind = [&](const BlindInterval& blind) { return blind.when.overlaps(since); };
    if (!place.watched.covers(since) || std::any_of(place.blind.begin(), place.blind.end(), was_blind))
      continue;
    if ((input_->at_sender(log) || own_port) && (age < kSecond || completions_ || unique)) return true;
  }
  if (!witnessed) return false;
  // The others have not been laid this far, so the leader's repeats wait for LateCopies.
  // So do those that only a sum of 16 bits shows to be repeats.
  const bool by_sum = index_ > 0 && arrivals_[index_ - 1].body == arrival.body;
  return (distinct && !leads_ && !by_sum && age < kLatestCopy) ||
         (!completions_ && age < std::min(kQuickRepeat, traits_.spacing / 4));
}

// Two logs differ in their order. Unless the leader is the sender, it may be the one that is out of order:
// then the messages that seem to have overtaken this one were held up on their way there.
bool ContentCursor::blames_leader(const Arrival& arrival, const Pending& pending) {
  if (!timed_ || stumbled_ || input_->at_sender(traits_.leader)) return false;
  const Duration own_delay = std::abs(arrival.time - pending.identity.time);
  bool blamed = false;
  for (int64_t position = last_sure_.get()->position; position > pending.position; --position) {
    Pending& other = window_->at(position);
    if (lacks(other) || !other.is_at(traits_.leader) ||
        other.identity.time - other.message.at[log_].first.time <= own_delay)
      break;
    blamed = other.message.at[traits_.leader].late = true;
  }
  return blamed;
}

void ContentCursor::match(const Arrival& arrival, Pending& pending, bool interchangeable) {
  Message& message = pending.message;
  const bool behind = pending.position < cursor_;
  if (pending.identity.is_inner_segment() && !arrival.is_inner_segment()) {
    window_->identify(pending, arrival);
    pending.has_ip_id = compares_ip_ids_;
  }
  // Which segment of a joined datagram an arrival is, is a guess.
  interchangeable = interchangeable || pending.segment;
  ++pending.holders;
  last_ = {&pending, pending.serial};
  if (timed_ && !behind) {
    const Duration lag = arrival.time - pending.identity.time;
    const Duration change = std::abs(lag - std::exchange(lag_, lag));
    steady_ = change <= jitter_;
    stumbled_ |= likeness_.blind && first_match_ != INT64_MAX && change > traits_.spacing / 4;
    stumbled_ |= likeness_.coarse && first_match_ != INT64_MAX && pending.position > cursor_ &&
                 change > 4 * (traits_.spacing + jitter_);
  }
  first_match_ = std::min(first_match_, pending.position);
  stumbled_ |= behind && likeness_.coarse;
  bool late = false;
  if (behind && !interchangeable) {
    const Pending* overtaker = last_sure_.get();
    late = overtaker != nullptr && overtaker->position > pending.position;
    stumbled_ |= late && traits_.inner_segments;
    late = late && !blames_leader(arrival, pending);
  }
  if (!late && !interchangeable && !pending.alike) last_sure_ = last_;
  message.at[log_] = {arrival, 0, Sight::State::present, late};
  if (arrival.time < message.time && !completions_) {
    message.time = arrival.time;
    message.origin = log_;
  }
  skipped_ += behind ? -1 : pending.position - cursor_;
  // A MoldUDP64 packet's further messages came with its first.
  int64_t next = pending.position + 1;
  for (; next < window_->end() && (window_->at(next).identity.flags & Arrival::kContinuation) != 0; ++next) {
    window_->at(next).message.at[log_] = message.at[log_];
  }
  cursor_ = std::max(cursor_, next);
}

Pending& ContentCursor::create(const Arrival& arrival, uint32_t run) {
  Arrival identity = arrival;
  identity.flags &= Arrival::kSummed | Arrival::kHasWordBits;
  identity.time -= lag_;
  Pending& pending = window_->create(identity, cursor_);
  pending.has_ip_id = compares_ip_ids_;
  last_ = {&pending, pending.serial};
  Message& message = pending.message;
  message.run = run;
  message.number.reset();
  message.time = arrival.time;
  message.origin = log_;
  message.extras.clear();
  message.doubtful = false;
  message.at.assign(input_->logs.places.size(), Sight{});
  message.at[log_] = {arrival, 0, Sight::State::present, false};
  return pending;
}

}  // namespace mcscope::analyzer
