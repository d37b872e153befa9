// Of a joined datagram's segments, all but the first are known only by their length and their place in line.
#include <algorithm>

#include "analyzer/ledger/match/content_cursor.hpp"

namespace mcscope::analyzer {
namespace {

// The kernel joins no more.
constexpr int64_t kMostSegments = 128;

}  // namespace

// The message after that of the segment before, unless a later arrival is known to be that one.
ContentCursor::Candidates ContentCursor::for_inner_segment(const Arrival& arrival) {
  Pending* previous = last_.get();
  if (leads_ && cursor_ == window_->end()) return {};
  int64_t limit = window_->end();
  for (uint64_t after = index_ + 1; after < std::min<uint64_t>(size_, index_ + 2 * kMostSegments); ++after) {
    if (arrivals_.at(after).is_inner_segment()) continue;
    const Arrival later = arrival_at(after);
    bool several = false;
    const Pending* next = only_equal(later, several);
    // A late copy of it in the leader's log is not yet known to be one.
    for (int64_t position = cursor_; several && traits_.mostly_distinct && !likeness_.coarse &&
                                     next == nullptr && position < std::min(limit, cursor_ + kMostSegments);
         ++position) {
      if (is_open(later, window_->at(position))) next = &window_->at(position);
    }
    if (next == nullptr || next->position < cursor_) continue;
    limit = next->position;
    // A leader that begins amid these segments has the last of them.
    if (first_match_ == INT64_MAX && limit - cursor_ < static_cast<int64_t>(after - index_)) return {};
    break;
  }
  const int64_t from = previous != nullptr ? cursor_ : window_->position_at(arrival.time - jitter_, cursor_);
  for (int64_t position = from; position < std::min(limit, from + kMostSegments); ++position) {
    Pending& pending = window_->at(position);
    if (limit == window_->end() &&
        pending.identity.time > arrival.time - std::min<Duration>(lag_, 0) + slack_)
      break;
    if (pending.identity.length == arrival.length && lacks(pending) && is_contemporary(pending))
      return {&pending, nullptr, true};
  }
  return {nullptr, previous != nullptr && !lacks(*previous) && !input_->at_sender(log_) &&
                           previous->message.at[log_].first.at() != arrival.at() &&
                           input_->at_sender(previous->message.origin) &&
                           input_->place(previous->message.origin).watched.contains(arrival.time + slack_)
                       ? previous
                       : nullptr};
}

// It lies before the next arrival that is known, and leaves room there for the unknown ones between them. Of
// the segments that are left, it is the one with its IP ID, or else the first of the datagram nearest in
// time. A capture that begins in the middle of one has its last segments.
Pending* ContentCursor::inner_segment_for(const Arrival& arrival) {
  const Time expected = arrival.time - lag_;
  const auto is_free = [&](const Pending& pending) {
    return pending.identity.is_inner_segment() && pending.identity.length == arrival.length &&
           lacks(pending) && is_contemporary(pending);
  };
  const auto has_id = [&](const Pending& pending) {
    return compares_ip_ids_ && pending.has_ip_id && pending.identity.ip_id == arrival.ip_id;
  };
  if (cursor_ < window_->end() && is_free(window_->at(cursor_)) && has_id(window_->at(cursor_)) &&
      arrival.ip_id > kMostSegments)
    return &window_->at(cursor_);

  std::optional<int64_t> anchor;
  std::vector<Arrival> unknown = {arrival};
  for (uint64_t index = index_ + 1; index < std::min<uint64_t>(size_, index_ + kMostSegments) && !anchor;
       ++index) {
    const Arrival later = arrival_at(index);
    bool several = false;
    const Pending* equal = later.is_inner_segment() ? nullptr : only_equal(later, several);
    const auto repeated = [&](const Arrival& other) {
      return !later.is_inner_segment() && same_content(other, later);
    };
    if (equal != nullptr && equal->position >= cursor_) anchor = equal->position;
    if (equal == nullptr && later.length == arrival.length && std::ranges::none_of(unknown, repeated))
      unknown.push_back(later);
  }
  const int64_t limit =
      anchor ? *anchor : window_->position_at(std::max(expected, arrival.time) + slack_, cursor_);
  size_t reserved = anchor ? unknown.size() - 1 : 0;
  const auto misfit = [&](const Pending& pending) {
    return std::pair(!has_id(pending), std::abs(pending.identity.time - expected));
  };
  Pending* best = nullptr;
  Pending* first = nullptr;
  for (int64_t position = limit; position-- > cursor_;) {
    Pending& pending = window_->at(position);
    if (!is_free(pending)) continue;
    first = &pending;
    if (reserved > 0) {
      --reserved;
    } else if (best == nullptr ||
               (index_ == 0 && anchor ? has_id(pending) : misfit(pending) <= misfit(*best))) {
      best = &pending;
    }
  }
  if (first != nullptr) return best != nullptr ? best : first;
  // Another place's segment may have taken its room.
  for (int64_t position = cursor_; position-- > std::max(window_->begin(), cursor_ - kMostSegments / 8);) {
    if (is_free(window_->at(position))) return &window_->at(position);
  }
  return nullptr;
}

}  // namespace mcscope::analyzer
