// Matches messages without numbers by length, content, IP ID and order, with time as a guide where those
// repeat. One log, or the numbered logs together, lead: their messages enter a sliding window in order, and
// each other log is laid against the window as one text is laid against another.
#include <algorithm>
#include <deque>

#include "analyzer/ledger/message.hpp"

namespace mcscope::analyzer {
namespace {

struct Pending {
  Message message;
  Arrival identity{};      // the first copy that was matched, which all others must equal
  bool has_ip_id = false;  // `identity` came from a place that sees IP IDs
  int64_t position = 0;    // counts on as the window slides
  uint64_t serial = 0;     // 0 while unused
  // The last one before it with the same hash.
  Pending* older = nullptr;
  uint64_t older_serial = 0;
};

struct Lane {
  uint32_t log;
  ArrivalReader arrivals;
  uint64_t size;
  const Clock* clock;
  IntervalSet wanted;
  bool completions;  // stamped when the program polled, which may be long after they arrived
  bool sends;        // stamped before they left
  bool sees_ip_ids;
  std::tuple<int, bool, bool, int64_t> rank{};
  Duration slack = 0;
  uint64_t index = 0;
  int64_t cursor = 0;     // the position after its furthest match
  int64_t shortfall = 0;  // how many of the leader's messages it must lack, and how many it has passed over
  int64_t skipped = 0;
  Time last_time = kAlways;  // of its last arrival, and of the batch before that one
  Time earlier_time = kAlways;

  bool done() const { return index == size; }
  Time time_at(uint64_t at) { return at < size ? clock->to_common(arrivals[at].time) : kForever; }
};

class ContentMatcher final : public Matcher {
 public:
  ContentMatcher(const MatchInput& input, std::unique_ptr<Matcher> numbered, std::vector<IntervalSet> wanted)
      : input_(input), numbered_(std::move(numbered)), leads_by_number_(numbered_ != nullptr) {
    const std::vector<PlaceLog>& logs = input.logs.places;
    uint64_t longest = 0;
    Duration uncertainty = 0;
    for (uint32_t log = 0; log < logs.size(); ++log) {
      const ArrivalLog& arrivals = logs[log].log;
      const PlaceKind kind = input.place(log).kind;
      longest = std::max(longest, arrivals.size());
      uncertainty = std::max(uncertainty, input.clock(log).uncertainty);
      const Arrival first = ArrivalReader(arrivals)[0];
      if (first.held < std::min<size_t>(first.length, wire::Digest::kBodyBytes))
        hashed_bytes_ = std::min<size_t>(hashed_bytes_, first.held);
      const bool sees_ip_ids = !input.stream.qpn && arrivals.ip_ids_changed > 0;
      ip_ids_everywhere_ = ip_ids_everywhere_ && sees_ip_ids;
      if (logs[log].numbered) continue;
      lanes_.push_back({log, ArrivalReader(arrivals), arrivals.size(), &input.clock(log),
                        std::move(wanted[log]), kind == PlaceKind::qp || kind == PlaceKind::mirror,
                        kind == PlaceKind::sending, sees_ip_ids});
    }
    for (Lane& lane : lanes_) lane.rank = rank(lane);
    std::stable_sort(lanes_.begin(), lanes_.end(),
                     [](const Lane& a, const Lane& b) { return a.rank < b.rank; });
    for (Lane& lane : lanes_) {
      lane.slack = 2 * uncertainty + (lane.completions ? 200 * kMicrosecond : kMillisecond);
      // On a wire, time is the better guide, and copies may make up for losses.
      lane.shortfall = static_cast<int64_t>(lane.completions ? longest - lane.size : longest);
    }
    const auto first_numbered =
        std::find_if(logs.begin(), logs.end(), [](const PlaceLog& entry) { return entry.numbered; });
    const ArrivalLog& leader = leads_by_number_ ? first_numbered->log : logs[lanes_[0].log].log;
    mostly_distinct_ = leader.repeats * 100 <= leader.size() && leader.size() >= 8;
    spacing_ = (leader.when.to - leader.when.from) / static_cast<Duration>(leader.size());
    slice_ = std::clamp<size_t>((1U << 15) / logs.size(), 1024, 4096);
    buckets_.resize(std::bit_ceil(std::min<uint64_t>(longest, 4 * slice_)) * 2);
  }

  const Message* next() override {
    if (given_ != nullptr) {
      given_->serial = 0;
      free_.push_back(std::exchange(given_, nullptr));
    }
    while (ready_ == 0) {
      if (finished_) return nullptr;
      slide();
    }
    --ready_;
    given_ = window_[first_++];
    ++base_;
    return &given_->message;
  }

 private:
  struct Bucket {
    Pending* pending = nullptr;
    uint64_t serial = 0;
  };
  struct Insertion {
    Pending* pending;
    int64_t before;  // it goes between its position and this one, by time
  };

  // The best leader has each message once and in order.
  std::tuple<int, bool, bool, int64_t> rank(const Lane& lane) const {
    const ArrivalLog& log = input_.logs.places[lane.log].log;
    const int role = lane.sends                                        ? 0
                     : input_.at_sender(lane.log) && !lane.completions ? 1
                     : lane.completions                                ? 3
                                                                       : 2;
    const bool disordered = lane.sees_ip_ids && log.ip_ids_back > 0 && log.ip_ids_back * 4 < log.size();
    return {role, disordered, !lane.sees_ip_ids && log.repeats > 0 && has_quick_repeats(lane),
            -static_cast<int64_t>(lane.size)};
  }

  static bool has_quick_repeats(Lane lane) {
    const Duration spacing =
        (lane.time_at(lane.size - 1) - lane.time_at(0)) / static_cast<Duration>(lane.size);
    Arrival last = lane.arrivals[0];
    for (uint64_t i = 1; i < lane.size; ++i) {
      const Arrival arrival = lane.arrivals[i];
      if (arrival.time - last.time < spacing / 4 && same_content(arrival, last)) return true;
      last = arrival;
    }
    return false;
  }

  Pending& at(int64_t position) { return *window_[first_ + (position - base_)]; }
  int64_t end() const { return base_ + static_cast<int64_t>(window_.size() - first_); }

  // Takes in the leader's next messages and what the others saw meanwhile, then lets go of the oldest.
  void slide() {
    window_.erase(window_.begin(), window_.begin() + static_cast<ptrdiff_t>(std::exchange(first_, 0)));
    if (horizon_ == leader_horizon_) load_leader();
    horizon_ = leader_horizon_;
    const size_t first_follower = leads_by_number_ ? 0 : 1;
    for (size_t i = first_follower; i < lanes_.size(); ++i) {
      horizon_ = std::min(horizon_, lanes_[i].time_at(lanes_[i].index + slice_));
    }
    for (size_t i = first_follower; i < lanes_.size(); ++i) lay(lanes_[i], horizon_, lanes_[i].size);

    finished_ = horizon_ == kForever;
    size_t passed = window_.size();
    while (passed > 0 && !finished_ && window_[passed - 1]->message.time > horizon_) --passed;
    ready_ = finished_ ? window_.size() : passed - std::min(passed, 2 * slice_);
    // With stamps that never advance, the window must still slide.
    if (window_.size() > 32 * slice_) ready_ = std::max(ready_, window_.size() - 32 * slice_);
    if (ready_ > 0) note_next_arrivals();
  }

  // The others stay half a slice behind it, so that an error of the clocks does not put them ahead.
  void load_leader() {
    bool exhausted = false;
    if (leads_by_number_) {
      for (size_t i = 0; i < slice_ && !exhausted; ++i) {
        const Message* message = numbered_ ? numbered_->next() : nullptr;
        exhausted = message == nullptr;
        if (exhausted) break;
        Pending& pending = allocate();
        pending.message = *message;
        pending.position = end();
        window_.push_back(&pending);
        run_ = message->run;
        const bool seen = message->origin != Message::kNowhere;
        pending.identity = seen ? message->first() : Arrival{.flags = Arrival::kAnnouncement};
        if ((pending.identity.flags & (Arrival::kAnnouncement | Arrival::kContinuation)) == 0) index(pending);
      }
      if (exhausted) numbered_.reset();
    } else {
      lay(lanes_[0], kForever, std::min(lanes_[0].size, lanes_[0].index + slice_));
      exhausted = lanes_[0].done();
    }
    leader_horizon_ =
        exhausted ? kForever : window_[window_.size() - std::min(window_.size(), slice_ / 2)]->message.time;
  }

  Pending& allocate() {
    if (free_.empty()) free_.push_back(&pool_.emplace_back());
    Pending& pending = *free_.back();
    free_.pop_back();
    pending.serial = ++serials_;
    pending.has_ip_id = false;
    return pending;
  }

  Bucket& bucket_of(const Arrival& arrival) {
    const uint64_t content = hashed_bytes_ == wire::Digest::kBodyBytes   ? arrival.body
                             : hashed_bytes_ >= wire::Digest::kHeadBytes ? arrival.head
                                                                         : 0;
    return buckets_[mix(content << 16 | arrival.length, ip_ids_everywhere_ ? arrival.ip_id : 0) &
                    (buckets_.size() - 1)];
  }

  void index(Pending& pending) {
    Bucket& bucket = bucket_of(pending.identity);
    pending.older = std::exchange(bucket.pending, &pending);
    pending.older_serial = std::exchange(bucket.serial, pending.serial);
  }

  static bool same(const Lane& lane, const Arrival& arrival, const Pending& pending) {
    return same_content(arrival, pending.identity) &&
           (pending.identity.flags & (Arrival::kAnnouncement | Arrival::kContinuation)) == 0 &&
           (!lane.sees_ip_ids || !pending.has_ip_id || arrival.ip_id == pending.identity.ip_id);
  }
  static bool lacks(const Lane& lane, const Pending& pending) {
    return pending.message.at[lane.log].state != Sight::State::present;
  }
  static bool wanted(const Lane& lane, const Pending& pending) {
    return lane.wanted.empty() || lane.wanted.overlaps({pending.message.time - lane.slack / 2,
                                                        pending.message.time + lane.slack / 2});
  }

  void lay(Lane& lane, Time horizon, uint64_t limit) {
    lane.cursor = std::max(lane.cursor, base_);
    size_t unbounded = 0;  // the first insertion that no later match bounds yet
    for (; lane.index < limit; ++lane.index) {
      Arrival arrival = lane.arrivals[lane.index];
      arrival.time = lane.clock->to_common(arrival.time);
      const bool beyond = arrival.time > horizon;
      if (beyond && !lane.completions) break;
      if (arrival.time - lane.last_time > 20 * kMicrosecond) lane.earlier_time = lane.last_time;
      lane.last_time = arrival.time;
      if (input_.is_corrupt(lane.log, arrival)) continue;

      const Candidates found = candidates(lane, arrival);
      // A stalled program's completions must not wait for the window to reach the time at which it woke.
      if (beyond && (found.match == nullptr || found.match->message.time > horizon)) break;
      if (found.match != nullptr) {
        if (found.match->position >= lane.cursor) {
          for (; unbounded < insertions_.size(); ++unbounded)
            insertions_[unbounded].before = found.match->position;
        }
        match(lane, arrival, *found.match, found.interchangeable);
      } else if (found.original != nullptr) {
        found.original->message.extras.push_back({lane.log, arrival});
      } else {
        insertions_.push_back({&create(lane, arrival), INT64_MAX});
      }
    }
    if (!insertions_.empty()) insert(lane);
  }

  struct Candidates {
    Pending* match = nullptr;
    Pending* original = nullptr;   // of which the arrival is a further copy
    bool interchangeable = false;  // the match is one of several equal messages, so it says nothing of order
  };

  Candidates candidates(Lane& lane, const Arrival& arrival) {
    const Time latest = arrival.time + (lane.sends ? kSecond : lane.slack);
    const Time earliest = lane.completions ? lane.earlier_time - lane.slack : arrival.time - lane.slack;
    if (lane.cursor < end()) {
      Pending& next = at(lane.cursor);
      const bool in_time =
          next.message.time <= latest && (next.message.time >= earliest || lane.skipped >= lane.shortfall);
      if (in_time && same(lane, arrival, next) && wanted(lane, next)) return {&next};
    }

    constexpr int kLongestChain = 16;
    Candidates found;
    Pending* seen_here = nullptr;
    int equals = 0;
    Bucket link = bucket_of(arrival);
    for (int steps = 0; steps < kLongestChain * 4 && equals < 2 && link.pending != nullptr &&
                        link.pending->serial == link.serial;
         ++steps) {
      Pending& pending = *link.pending;
      if (same(lane, arrival, pending)) {
        ++equals;
        (lacks(lane, pending) ? found.match : seen_here) = &pending;
      }
      link = {pending.older, pending.older_serial};
    }
    // What is equal but far off in time is another heartbeat.
    const bool identified =
        mostly_distinct_ || (found.match != nullptr && lane.sees_ip_ids && found.match->has_ip_id);
    if (equals == 1 && found.match != nullptr &&
        (identified || lane.completions ||
         std::abs(found.match->message.time - arrival.time) < 100 * kMillisecond))
      return found;
    if (equals > 1) return among_equals(lane, arrival, earliest, latest);
    return {nullptr, seen_here != nullptr && is_copy(lane, arrival, *seen_here, true) ? seen_here : nullptr};
  }

  Candidates among_equals(Lane& lane, const Arrival& arrival, Time earliest, Time latest) {
    Candidates found{.interchangeable = true};
    Pending* unwanted = nullptr;
    for (int64_t position = lane.cursor; position < end() && at(position).message.time <= latest;
         ++position) {
      Pending& pending = at(position);
      if (!same(lane, arrival, pending) || !lacks(lane, pending)) continue;
      (wanted(lane, pending) ? found.match : unwanted) = &pending;
      if (found.match != nullptr &&
          (pending.message.time >= earliest || lane.skipped + position - lane.cursor >= lane.shortfall))
        return found;
    }
    // On a wire, a copy of the last message comes before a message that is long overdue.
    const auto is_new = [&](const Insertion& insertion) { return same(lane, arrival, *insertion.pending); };
    const auto recent = std::find_if(
        insertions_.rbegin(), insertions_.rbegin() + std::min<ptrdiff_t>(std::ssize(insertions_), 8), is_new);
    Pending* previous = recent - insertions_.rbegin() < std::min<ptrdiff_t>(std::ssize(insertions_), 8)
                            ? recent->pending
                            : nullptr;
    Pending* overdue = found.match;
    const int64_t reach = &lane == &lanes_[0] && !leads_by_number_ ? 8
                          : lane.completions                       ? INT64_MAX / 2
                                                                   : 256;
    for (int64_t position = lane.cursor - 1;
         position >= std::max(base_, lane.cursor - reach) && (previous == nullptr || overdue == nullptr);
         --position) {
      Pending& pending = at(position);
      if (!same(lane, arrival, pending)) continue;
      if (!lacks(lane, pending)) {
        previous = previous != nullptr ? previous : &pending;
      } else if (overdue == nullptr && wanted(lane, pending)) {
        overdue = &pending;
      }
      if (lane.cursor - position > 256 && lane.skipped == 0) break;
    }
    if (lane.completions && overdue == nullptr) {
      if (Pending* next = next_in_line(lane, arrival)) return {next, nullptr, true};
    }
    const bool copy = previous != nullptr && is_copy(lane, arrival, *previous, false);
    const bool near =
        overdue != nullptr &&
        (lane.completions || arrival.time - overdue->message.time < std::max(100 * kMillisecond, lane.slack));
    found.match =
        near && (lane.completions || !copy || overdue->position >= lane.cursor) ? overdue : unwanted;
    if (found.match == unwanted && unwanted != nullptr && !lane.completions &&
        unwanted->message.time < earliest)
      found.match = nullptr;
    if (found.match == nullptr && copy) found.original = previous;
    return found;
  }

  // Clocks aligned by identical messages are only roughly right, so a completion may seem to precede its
  // message. It is surplus only when no equal message is left.
  Pending* next_in_line(const Lane& lane, const Arrival& arrival) {
    for (int64_t position = lane.cursor;
         position < end() && at(position).message.time <= arrival.time + kSecond; ++position) {
      Pending& pending = at(position);
      if (!same(lane, arrival, pending) || !lacks(lane, pending) || !wanted(lane, pending)) continue;
      return input_.place(pending.message.origin).watched.contains(arrival.time) ? &pending : nullptr;
    }
    return nullptr;
  }

  // Whether an arrival that equals a message which this place already has is that message again, or a new
  // send.
  bool is_copy(const Lane& lane, const Arrival& arrival, const Pending& pending, bool only_equal) const {
    const Arrival& first = pending.message.at[lane.log].first;
    const Duration age = arrival.time - first.time;
    const std::vector<MarkingUse>& markings = input_.logs.places[lane.log].log.markings;
    const Marking& marking = markings[arrival.marking].marking;
    if (lane.sends) return false;
    if (lane.sees_ip_ids && arrival.ip_id == first.ip_id) return age < kSecond;
    if (differing_vantage(marking, markings[first.marking].marking)) return age < 10 * kMillisecond;
    if (input_.at_sender(lane.log)) return false;

    bool witnessed = false;
    for (uint32_t log = 0; log < pending.message.at.size(); ++log) {
      const Sight& sight = pending.message.at[log];
      const Place& place = input_.place(log);
      if (log == lane.log || sight.state != Sight::State::present) continue;
      witnessed = true;
      // The sender, or this QP's own port, would have seen another send.
      const bool upstream = input_.at_sender(log) || (lane.completions && place.kind == PlaceKind::wire &&
                                                      place.point == input_.place(lane.log).point);
      const Interval since{sight.first.time, std::max(sight.first.time, arrival.time - lane.slack)};
      const bool blind = std::any_of(place.blind.begin(), place.blind.end(),
                                     [&](const BlindInterval& b) { return b.when.overlaps(since); });
      if (upstream && !blind && place.watched.covers(since) && (age < kSecond || lane.completions))
        return true;
    }
    if (!witnessed) return false;
    return (only_equal && mostly_distinct_ && age < kSecond) ||
           (!lane.completions && age < std::min(10 * kMillisecond, spacing_ / 4));
  }

  void match(Lane& lane, const Arrival& arrival, Pending& pending, bool interchangeable) {
    Message& message = pending.message;
    const bool behind = pending.position < lane.cursor;
    message.at[lane.log] = {arrival, 0, Sight::State::present, behind && !interchangeable};
    if (arrival.time < message.time && !lane.completions) {
      message.time = arrival.time;
      message.origin = lane.log;
    }
    lane.skipped += behind ? -1 : pending.position - lane.cursor;
    lane.cursor = std::max(lane.cursor, pending.position + 1);
    // A MoldUDP64 packet's further messages came with its first.
    for (int64_t next = pending.position + 1;
         next < end() && (at(next).identity.flags & Arrival::kContinuation) != 0; ++next) {
      at(next).message.at[lane.log] = message.at[lane.log];
      lane.cursor = std::max(lane.cursor, next + 1);
    }
  }

  Pending& create(const Lane& lane, const Arrival& arrival) {
    Pending& pending = allocate();
    Message& message = pending.message;
    message.run = run_;
    message.number.reset();
    message.time = arrival.time;
    message.origin = lane.log;
    message.extras.clear();
    message.at.assign(input_.logs.places.size(), Sight{});
    message.at[lane.log] = {arrival, 0, Sight::State::present, false};
    pending.identity = arrival;
    pending.identity.flags = 0;
    pending.has_ip_id = lane.sees_ip_ids;
    pending.position = lane.cursor;
    index(pending);
    return pending;
  }

  // Puts the lane's new messages into the window, and renumbers what follows them.
  void insert(Lane& lane) {
    const int64_t start = insertions_[0].pending->position;
    const auto tail = window_.begin() + (start - base_);
    moved_.assign(tail, window_.end());
    window_.erase(tail, window_.end());
    std::vector<Pending*> anchors;  // each lane's last match
    for (const Lane& other : lanes_)
      anchors.push_back(other.cursor > start ? moved_[other.cursor - 1 - start] : nullptr);

    auto old = moved_.begin();
    for (const Insertion& insertion : insertions_) {
      const Pending& added = *insertion.pending;
      const auto precedes = [&](const Pending* other) {
        return other->position < added.position ||
               (other->position < insertion.before && other->message.time <= added.message.time);
      };
      for (; old != moved_.end() && precedes(*old); ++old) window_.push_back(*old);
      window_.push_back(insertion.pending);
    }
    window_.insert(window_.end(), old, moved_.end());
    for (int64_t position = start; position < end(); ++position) at(position).position = position;
    for (size_t i = 0; i < lanes_.size(); ++i) {
      if (anchors[i] != nullptr) lanes_[i].cursor = anchors[i]->position + 1;
    }
    lane.cursor = std::max(lane.cursor, insertions_.back().pending->position + 1);
    insertions_.clear();
  }

  void note_next_arrivals() {
    for (Lane& lane : lanes_) {
      Time next = lane.time_at(lane.index);
      size_t last = ready_;
      while (last < window_.size() && lacks(lane, *window_[last])) ++last;
      if (last < window_.size()) next = window_[last]->message.at[lane.log].first.time;
      for (size_t i = ready_; i-- > 0;) {
        Sight& sight = window_[i]->message.at[lane.log];
        sight.next = next;
        if (sight.state == Sight::State::present) next = sight.first.time;
      }
    }
    if (!leads_by_number_) return;
    // Messages that only a lane saw lie between the numbered logs' arrivals as their successors do.
    for (size_t i = std::min(ready_ + 1, window_.size()); i-- > 0;) {
      Message& message = window_[i]->message;
      for (uint32_t log = 0; !message.number && log < message.at.size(); ++log) {
        if (!input_.logs.places[log].numbered) continue;
        const Sight* after = i + 1 < window_.size() ? &window_[i + 1]->message.at[log] : nullptr;
        message.at[log].next = after == nullptr                        ? kForever
                               : after->state == Sight::State::present ? after->first.time
                                                                       : after->next;
      }
    }
  }

  MatchInput input_;
  std::unique_ptr<Matcher> numbered_;
  bool leads_by_number_;
  std::vector<Lane> lanes_;  // the leader first, unless the numbered logs lead
  size_t slice_ = 0;
  size_t hashed_bytes_ = wire::Digest::kBodyBytes;  // of the payload, that every log holds
  bool ip_ids_everywhere_ = true;
  bool mostly_distinct_ = false;
  Duration spacing_ = 0;

  std::deque<Pending> pool_;
  std::vector<Pending*> free_;
  std::vector<Bucket> buckets_;
  uint64_t serials_ = 0;
  std::vector<Pending*> window_;  // from `first_` on
  size_t first_ = 0;
  int64_t base_ = 0;  // the position of window_[first_]
  size_t ready_ = 0;  // how many may be given out
  Pending* given_ = nullptr;
  std::vector<Insertion> insertions_;
  std::vector<Pending*> moved_;
  Time leader_horizon_ = kAlways;
  Time horizon_ = kAlways;
  uint32_t run_ = 0;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<Matcher> match_by_content(const MatchInput& input, std::unique_ptr<Matcher> numbered,
                                          std::vector<IntervalSet> wanted) {
  return std::make_unique<ContentMatcher>(input, std::move(numbered), std::move(wanted));
}

}  // namespace mcscope::analyzer
