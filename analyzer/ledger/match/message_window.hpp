// The recent messages of a stream that is matched by content: in order, and indexed by content.
#pragma once

#include <array>
#include <deque>

#include "analyzer/ledger/match/message.hpp"
#include "base/prefetch.hpp"

namespace mcscope::analyzer {

// The same content, and even the same IP ID, after longer than this is a new message.
constexpr Duration kLatestCopy = 30 * kSecond;

// The first index is by what all logs hold, and the others by what some of them hold besides.
constexpr size_t kMostIndexes = 4;

struct Pending {
  Message message;
  Arrival identity{};  // the first copy that was matched, which all others must equal; timed as at the leader
  bool has_ip_id = false;  // `identity` came from a place that sees IP IDs
  bool segment = false;    // it was first known only as a part of a joined datagram
  bool alike = false;      // it has the content of another message, as a heartbeat has
  uint32_t holders = 0;    // the logs without numbers that have it; 0 once it proved to be a copy
  int64_t position = 0;    // counts on as the window slides
  uint64_t serial = 0;     // 0 while unused

  // Serials tell a link to a message from one to the message that took its memory.
  struct Link {
    Pending* pending = nullptr;
    uint64_t serial = 0;

    Pending* get() const { return pending != nullptr && pending->serial == serial ? pending : nullptr; }
  };
  std::array<Link, kMostIndexes> older;  // by index: the last one before it with the same hash

  bool is_at(uint32_t log) const { return message.at[log].state == Sight::State::present; }

  bool has_content() const {
    return (identity.flags & (Arrival::kAnnouncement | Arrival::kContinuation)) == 0 &&
           !identity.is_inner_segment();
  }
};

// The parts of a digest that some logs all hold.
struct ContentKey {
  bool body = false;
  bool head = false;
  bool sum = false;
  bool ip_id = false;
  uint16_t word_bits = 0;  // a mask

  uint64_t of(const Arrival& arrival) const {
    const uint64_t start = (body ? uint64_t{arrival.body} << 16 : 0) | (body || head ? arrival.head : 0);
    const uint64_t words = arrival.word_bits() & word_bits;
    return mix(start << 16 | arrival.length,
               words << 32 | (sum ? arrival.number << 16 : 0) | (ip_id ? arrival.ip_id : 0));
  }
  bool operator==(const ContentKey&) const = default;
};

class MessageWindow {
 public:
  // A message that belongs somewhere between its own position and `before`, by time.
  struct Insertion {
    Pending* pending;
    int64_t before;
  };

  MessageWindow(size_t expected_size, ContentKey key) {
    indexes_.push_back({key, std::vector<Pending::Link>(std::bit_ceil(expected_size) * 2)});
  }
  // The index by this key, or the first if there is no room for another. Before the first create().
  size_t index_by(const ContentKey& key);

  int64_t begin() const { return begin_; }
  int64_t end() const { return begin_ + static_cast<int64_t>(order_.size() - first_); }
  Pending& at(int64_t position) const { return *order_[first_ + (position - begin_)]; }
  const ContentKey& key(size_t index = 0) const { return indexes_[index].key; }
  // The first position, from `from` on, of a message that is no earlier than `time` by the leader's stamps.
  int64_t position_at(Time time, int64_t from) const;
  // The start of a chain, by `older`, that holds every message with this content and a few others.
  Pending* newest_like(const Arrival& arrival, size_t index) {
    return indexes_[index].bucket_of(arrival).get();
  }

  // The window is larger than the cache. These ask for what lies ahead of a walk through it, and for the
  // start of the chains of two arrivals that will be looked up soon and later.
  [[gnu::always_inline]] void prefetch_after(int64_t position) const {
    constexpr int64_t kAhead = 6;
    if (position + 2 * kAhead >= end()) return;
    prefetch_whole(at(position + 2 * kAhead));
    const std::vector<Sight>& sights = at(position + kAhead).message.at;
    for (size_t log = 0; log < std::min<size_t>(sights.size(), 4); ++log)
      __builtin_prefetch(&sights[log].state);
    __builtin_prefetch(sights.data());
  }
  [[gnu::always_inline]] void prefetch_chains(const Arrival& soon, const Arrival& later) {
    __builtin_prefetch(&indexes_[0].bucket_of(later));
    if (const Pending* newest = indexes_[0].bucket_of(soon).pending) {
      __builtin_prefetch(&newest->identity);
      __builtin_prefetch(&newest->serial);
    }
  }

  // Indexed at once; it has its place in the order after append() or insert().
  Pending& create(const Arrival& identity, int64_t position);
  // Gives a message that had no content the arrival's.
  void identify(Pending& pending, const Arrival& arrival);
  void append(Pending& pending) { order_.push_back(&pending); }
  // Renumbers what follows the insertions, which are in order.
  void insert(const std::vector<Insertion>& insertions);
  // Takes out the oldest, which stays valid until the next create().
  Message& take();

 private:
  struct Index {
    ContentKey key;
    std::vector<Pending::Link> buckets;

    Pending::Link& bucket_of(const Arrival& arrival) {
      return buckets[key.of(arrival) & (buckets.size() - 1)];
    }
  };

  void add_to_indexes(Pending& pending);

  std::deque<Pending> pool_;
  std::vector<Pending*> free_;
  uint64_t serials_ = 0;
  std::vector<Index> indexes_;
  std::vector<Pending*> order_;  // from `first_` on
  size_t first_ = 0;
  int64_t begin_ = 0;
  std::vector<Pending*> moved_;
};

}  // namespace mcscope::analyzer
