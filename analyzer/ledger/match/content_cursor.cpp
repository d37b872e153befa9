#include "analyzer/ledger/match/content_cursor.hpp"

#include <algorithm>

namespace mcscope::analyzer {
namespace {

// Completions this close together came from one poll.
constexpr Duration kOnePoll = 20 * kMicrosecond;
constexpr size_t kLookedUpAhead = 6;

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
  none_overdue_.reset();
  size_t unbounded = 0;  // the first insertion that no later match bounds yet
  for (const uint64_t end = index_ + std::min(most, size_ - index_); index_ < end; ++index_) {
    if (!leads_) {
      window_->prefetch_after(cursor_);
    } else if (const auto coming = arrivals_.from(index_, size_); coming.size() > 2 * kLookedUpAhead) {
      window_->prefetch_chains(coming[kLookedUpAhead], coming[2 * kLookedUpAhead]);
    }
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
