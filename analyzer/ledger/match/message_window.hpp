// The recent messages of a stream that is matched by content: in order, and indexed by content.
#pragma once

#include <deque>

#include "analyzer/ledger/match/message.hpp"

namespace mcscope::analyzer {

struct Pending {
  Message message;
  Arrival identity{};      // the first copy that was matched, which all others must equal
  bool has_ip_id = false;  // `identity` came from a place that sees IP IDs
  int64_t position = 0;    // counts on as the window slides
  uint64_t serial = 0;     // 0 while unused

  // Serials tell a link to a message from one to the message that took its memory.
  struct Link {
    Pending* pending = nullptr;
    uint64_t serial = 0;

    Pending* get() const { return pending != nullptr && pending->serial == serial ? pending : nullptr; }
  };
  Link older;  // the last one before it with the same hash

  bool has_content() const {
    return (identity.flags & (Arrival::kAnnouncement | Arrival::kContinuation)) == 0;
  }
};

class MessageWindow {
 public:
  // A message that belongs somewhere between its own position and `before`, by time.
  struct Insertion {
    Pending* pending;
    int64_t before;
  };

  // The index can use only what all logs hold: `hashed_bytes` of the payload, and perhaps IP IDs.
  MessageWindow(size_t expected_size, size_t hashed_bytes, bool by_ip_id)
      : buckets_(std::bit_ceil(expected_size) * 2), hashed_bytes_(hashed_bytes), by_ip_id_(by_ip_id) {}

  int64_t begin() const { return begin_; }
  int64_t end() const { return begin_ + static_cast<int64_t>(order_.size() - first_); }
  Pending& at(int64_t position) const { return *order_[first_ + (position - begin_)]; }
  // The start of a chain, by `older`, that holds every message with this content and a few others.
  Pending* newest_like(const Arrival& arrival) { return bucket_of(arrival).get(); }

  // Indexed at once; it has its place in the order after append() or insert().
  Pending& create(const Arrival& identity, int64_t position);
  void append(Pending& pending) { order_.push_back(&pending); }
  // Renumbers what follows the insertions, which are in order.
  void insert(const std::vector<Insertion>& insertions);
  // Takes out the oldest, which stays valid until the next create().
  const Message& take();

 private:
  Pending::Link& bucket_of(const Arrival& arrival);

  std::deque<Pending> pool_;
  std::vector<Pending*> free_;
  uint64_t serials_ = 0;
  std::vector<Pending::Link> buckets_;
  size_t hashed_bytes_;
  bool by_ip_id_;
  std::vector<Pending*> order_;  // from `first_` on
  size_t first_ = 0;
  int64_t begin_ = 0;
  std::vector<Pending*> moved_;
};

}  // namespace mcscope::analyzer
