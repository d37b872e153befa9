#include "analyzer/ledger/match/message_window.hpp"

#include <algorithm>

namespace mcscope::analyzer {

size_t MessageWindow::index_by(const ContentKey& key) {
  const auto index = static_cast<size_t>(std::ranges::find(indexes_, key, &Index::key) - indexes_.begin());
  if (index == kMostIndexes) return 0;
  if (index == indexes_.size()) indexes_.push_back({key, indexes_[0].buckets});
  return index;
}

inline void MessageWindow::add_to_indexes(Pending& pending) {
  Pending::Link* older = pending.older.data();
  for (Index& index : indexes_)
    *older++ = std::exchange(index.bucket_of(pending.identity), {&pending, pending.serial});
}

int64_t MessageWindow::position_at(Time time, int64_t from) const {
  const auto first = order_.end() - (end() - from);
  return from + (std::partition_point(first, order_.end(),
                                      [&](const Pending* pending) { return pending->identity.time < time; }) -
                 first);
}

void MessageWindow::identify(Pending& pending, const Arrival& arrival) {
  const Time time = pending.identity.time;
  pending.identity = arrival;
  pending.identity.time = time;
  add_to_indexes(pending);
}

Pending& MessageWindow::create(const Arrival& identity, int64_t position) {
  if (free_.empty()) free_.push_back(&pool_.emplace_back());
  Pending& pending = *free_.back();
  free_.pop_back();
  pending.identity = identity;
  pending.has_ip_id = false;
  pending.segment = identity.is_inner_segment();
  pending.alike = false;
  pending.holders = 1;
  pending.position = position;
  pending.serial = ++serials_;
  if (pending.has_content()) add_to_indexes(pending);
  return pending;
}

void MessageWindow::insert(const std::vector<Insertion>& insertions) {
  const int64_t start = insertions[0].pending->position;
  const auto tail = order_.end() - (end() - start);
  moved_.assign(tail, order_.end());
  order_.erase(tail, order_.end());
  auto old = moved_.begin();
  for (const Insertion& insertion : insertions) {
    const Pending& added = *insertion.pending;
    const auto precedes = [&](const Pending* other) {
      return other->position < added.position ||
             (other->position < insertion.before && other->identity.time <= added.identity.time);
    };
    for (; old != moved_.end() && precedes(*old); ++old) order_.push_back(*old);
    order_.push_back(insertion.pending);
  }
  order_.insert(order_.end(), old, moved_.end());
  for (int64_t position = start; position < end(); ++position) at(position).position = position;
}

Message& MessageWindow::take() {
  if (first_ * 2 > order_.size())
    order_.erase(order_.begin(), order_.begin() + static_cast<ptrdiff_t>(std::exchange(first_, 0)));
  Pending& oldest = *order_[first_++];
  ++begin_;
  oldest.serial = 0;
  free_.push_back(&oldest);
  return oldest.message;
}

}  // namespace mcscope::analyzer
