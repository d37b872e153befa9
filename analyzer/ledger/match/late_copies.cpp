#include "analyzer/ledger/match/late_copies.hpp"

#include <algorithm>
#include <bit>

#include "analyzer/align/log_search.hpp"
#include "analyzer/ledger/match/rhythm.hpp"

namespace mcscope::analyzer {

bool LateCopies::History::had_once(const Arrival& arrival, Time time) {
  constexpr size_t kMostRemembered = 1 << 20;
  for (; next_ < arrivals_.size(); ++next_) {
    const Arrival& earlier = arrivals_.at(next_);
    const Time then = clock_.to_common(earlier.time);
    if (then >= time) break;
    if (then < time - kLatestCopy) continue;
    if (newer_.size() == kMostRemembered || then - newer_since_ > kLatestCopy) {
      older_ = std::exchange(newer_, {});
      newer_since_ = then;
    }
    ++newer_[key_.of(earlier)];
  }
  const auto count_in = [&](const auto& counts) {
    const auto found = counts.find(key_.of(arrival));
    return found == counts.end() ? 0 : found->second;
  };
  return count_in(newer_) + count_in(older_) == 1;
}

LateCopies::LateCopies(const MatchInput& input, MessageWindow& window,
                       const std::vector<ContentCursor>& cursors)
    : input_(input),
      window_(window),
      compares_ip_ids_(cursors.size()),
      likeness_(cursors.size()),
      strays_(cursors.size()) {
  for (const ContentCursor& cursor : cursors) {
    by_rank_.push_back(cursor.log());
    compares_ip_ids_[cursor.log()] = cursor.compares_ip_ids();
    likeness_[cursor.log()] = cursor.likeness();
  }
  const ContentKey& key = history_key_ = with_word_bits(window.key(), input, by_rank_);
  const auto varies = [&](bool in_key, auto field) {
    return in_key && mostly_differ(input.logs.places[by_rank_[0]].log, field) ? 1 : 0;
  };
  wide_key_ = 2 * varies(key.body, &Arrival::body) + varies(key.head, &Arrival::head) +
                  varies(key.sum, &Arrival::sum) + varies(key.ip_id, &Arrival::ip_id) +
                  varies(std::popcount(key.word_bits) >= 12, &Arrival::word_bits) >=
              2;
}

void LateCopies::fold(int64_t end) {
  const uint32_t leader = by_rank_[0];
  constexpr int64_t kMostHeld = 16;
  const bool sender_leads = input_.at_sender(leader);
  const bool on_ipoib = input_.stream.mgid != input_.stream.group;
  for (next_ = std::max(next_, window_.begin()); next_ < end; ++next_) {
    Pending& pending = window_.at(next_);
    if (pending.holders == by_rank_.size() || pending.holders == 0 || !pending.has_content()) continue;
    if (sender_leads && pending.is_at(leader)) {
      // IPoIB holds the first datagrams until its join is answered, and shows them again when it sends them.
      const bool may_be_held = on_ipoib && next_ < kMostHeld && pending.holders == 1 && !pending.has_ip_id;
      if (Pending* first = may_be_held ? twin_of(pending) : nullptr) move_copies(pending, first, next_);
      continue;
    }
    const bool rare = pending.holders == 1 || !pending.is_at(leader);
    if (!rare && window_.key().ip_id) continue;
    const auto witness =
        std::ranges::find_if(by_rank_, [&](uint32_t log) { return is_witness(log, pending); });
    if (witness == by_rank_.end()) continue;
    Pending* twin = twin_of(pending);
    Strays& strays = strays_[pending.message.origin];
    ++(twin != nullptr ? strays.with_twin : strays.without);
    if (twin != nullptr) {
      // After the others' end, a run from the first message on is the sender's.
      const bool watched = input_.place(*witness).watched.contains(pending.message.time);
      if (!watched && twin->position == replayed_) {
        ++replayed_;
        continue;
      }
      const bool told_apart = compares_ip_ids_[*witness] && twin->has_ip_id && pending.has_ip_id &&
                              twin->identity.ip_id != pending.identity.ip_id;
      const auto has_twin = [&](uint32_t log) { return twin->is_at(log) && is_witness(log, pending); };
      if (told_apart || std::ranges::none_of(by_rank_, has_twin) || sends_twice(*witness)) continue;
      const std::optional<bool> copy = is_copy_of(pending, *twin, *witness);
      if (copy == true) move_copies(pending, twin, next_);
      if (!copy) pending.message.doubtful = true;
      if (!copy && !twin->is_at(pending.message.origin)) twin->message.doubtful = true;
    } else if (Pending* beat = pending.holders == 1 ? heartbeat_out_of_turn(pending, *witness) : nullptr) {
      move_copies(pending, beat, next_);
    } else if (rare && window_.begin() > 0 &&
               input_.place(*witness).watched.overlaps(
                   {pending.message.time - kLongestQueue, pending.message.time}) &&
               left_the_window(pending, *witness)) {
      move_copies(pending, nullptr, next_);
    }
  }
}

bool LateCopies::is_witness(uint32_t log, const Pending& pending) const {
  const Place& place = input_.place(log);
  const Time time = pending.message.time;
  return !pending.is_at(log) && place.kind == PlaceKind::wire &&
         input_.clock(log).domain == input_.clock(pending.message.origin).domain &&
         !place.was_blind({time, time});
}

// Some feeds send everything twice, for safety. Then a second send that one place lacks was lost.
bool LateCopies::sends_twice(uint32_t log) {
  constexpr uint64_t kSampled = 1024;
  const auto [known, is_new] = sends_twice_.try_emplace(log);
  if (!is_new) return known->second;
  ArrivalReader arrivals(input_.logs.places[log].log);
  const ContentKey key = key_of(input_, {&log, 1}, {.ip_ids = window_.key().ip_id});
  absl::flat_hash_map<uint64_t, uint32_t> counts;
  for (uint64_t index = 0; index < std::min(arrivals.size(), kSampled); ++index)
    ++counts[key.of(arrivals.at(index))];
  const auto twice = std::ranges::count_if(counts, [](const auto& entry) { return entry.second == 2; });
  return known->second = static_cast<size_t>(twice) * 4 > counts.size();
}

// The window's only other message with this content, if it is earlier.
Pending* LateCopies::twin_of(const Pending& pending) const {
  constexpr int kLongestChain = 64;
  const uint32_t holder = *std::ranges::find_if(by_rank_, [&](uint32_t log) { return pending.is_at(log); });
  const size_t index = likeness_[holder].index;
  const ContentKey& key = window_.key(index);
  Pending* twin = nullptr;
  Pending* other = window_.newest_like(pending.identity, index);
  for (int steps = 0; other != nullptr; ++steps, other = other->older[index].get()) {
    if (steps == kLongestChain) return nullptr;
    if (other == &pending || !other->has_content() || !same_content(pending.identity, other->identity) ||
        (key.ip_id && other->identity.ip_id != pending.identity.ip_id))
      continue;
    // Any place that has both may hold more of them to compare.
    const auto tells_apart = [&](uint32_t log) {
      const Arrival& own = pending.message.at[log].first;
      const Arrival& theirs = other->message.at[log].first;
      return pending.is_at(log) && other->is_at(log) && own.held == theirs.held && !own.is_inner_segment() &&
             !same_content(own, theirs);
    };
    if (std::ranges::any_of(by_rank_, tells_apart)) continue;
    // Further late copies are no sign of a heartbeat.
    if (other->position > pending.position && other->holders * 2 <= by_rank_.size()) continue;
    if (std::exchange(twin, other) != nullptr) return nullptr;
  }
  return twin != nullptr && twin->position < pending.position &&
                 pending.message.time - twin->message.time < kLatestCopy
             ? twin
             : nullptr;
}

// Where messages differ only in 16 bits, a sum or a head, two of a few hundred may be equal.
// Whether the later one is a copy then takes more evidence; nothing if there is none.
std::optional<bool> LateCopies::is_copy_of(const Pending& pending, const Pending& twin,
                                           uint32_t witness) const {
  const uint32_t holder = pending.message.origin;
  const auto differ_late = [](const Arrival& a, const Arrival& b) {
    return a.body == b.body && !same_content(a, b);
  };
  const bool near = pending.position - twin.position < kFewToCollide;
  // Frames that were cut at different lengths have just their heads to compare. Few of a log's own messages
  // fit one of its holes by chance.
  if (!twin.is_at(holder) && twin.identity.held != pending.identity.held &&
      !(twin.has_ip_id && pending.has_ip_id)) {
    constexpr uint64_t kRarer = 16;
    return near || strays_[holder].with_twin * kRarer > strays_[holder].without ? std::optional(true)
                                                                                : std::nullopt;
  }
  bool by_16_bits = false;
  bool among_new = false;
  for (int64_t position = pending.position - 3; position <= pending.position + 3; ++position) {
    if (position < window_.begin() || position >= window_.end()) continue;
    const Pending& other = window_.at(position);
    by_16_bits =
        by_16_bits || differ_late(other.identity, pending.identity) ||
        (other.is_at(holder) && differ_late(other.message.at[holder].first, pending.message.first()));
    among_new = among_new || (std::abs(position - pending.position) == 1 && other.holders != 0 &&
                              !other.is_at(witness) && !other.alike);
  }
  const bool first_segment = pending.identity.held == Arrival::kFirstSegment;
  if (!by_16_bits && !first_segment) return true;
  if (input_.sees_ip_ids(holder) && twin.is_at(holder))
    return twin.message.at[holder].first.ip_id == pending.message.first().ip_id;
  if (first_segment) {
    // The witness has no part of a copy.
    if (pending.position + 1 < window_.end() && window_.at(pending.position + 1).is_at(witness)) return false;
    return near ? std::optional(true) : std::nullopt;
  }
  if (among_new) return false;
  if (const auto room = leaves_room(window_, pending, witness)) return !*room;
  const Gaps gaps = gaps_around(window_, pending, witness);
  if (pending.holders == 1 && (pending.identity.flags & Arrival::kSummed) != 0 && (gaps.across == 0 || near))
    return true;
  return std::nullopt;
}

// A heartbeat that a steady stream has no room for was not lost elsewhere. This gives the last one before it.
Pending* LateCopies::heartbeat_out_of_turn(const Pending& pending, uint32_t witness) const {
  constexpr int64_t kReach = 8;
  const uint32_t holder = pending.message.origin;
  if (input_.sees_ip_ids(holder) && compares_ip_ids_[witness] && compares_ip_ids_[holder]) return nullptr;
  if (leaves_room(window_, pending, witness) != false) return nullptr;
  for (int64_t position = pending.position;
       position-- > std::max(window_.begin(), pending.position - kReach);) {
    Pending& other = window_.at(position);
    if (other.is_at(witness) && other.is_at(holder) && other.has_content() &&
        same_content(other.identity, pending.identity))
      return &other;
  }
  return nullptr;
}

bool LateCopies::left_the_window(const Pending& pending, uint32_t witness) {
  // 16 bits do not tell so many apart, unless they count.
  const ArrivalLog& leading = input_.logs.places[by_rank_[0]].log;
  const bool ids_count = window_.key().ip_id && leading.ip_ids_back * 4 < leading.size();
  if (!wide_key_ && !ids_count) return false;
  // A message whose IP ID lies between its neighbours' is in its place, which spares the reading of a
  // history.
  if (window_.key().ip_id && pending.position > window_.begin()) {
    const auto step =
        static_cast<uint16_t>(pending.identity.ip_id - window_.at(pending.position - 1).identity.ip_id);
    const uint32_t holders = window_.at(pending.position - 1).holders;
    if (step > 0 && (wide_key_ ? step < 4 && holders > pending.holders
                               : step < kFewToCollide && holders >= pending.holders))
      return false;
  }
  const Time before = window_.at(window_.begin()).identity.time + kMillisecond;
  return history(witness).had_once(pending.identity, before);
}

LateCopies::History& LateCopies::history(uint32_t log) {
  return histories_.try_emplace(log, input_.logs.places[log].log, input_.clock(log), history_key_)
      .first->second;
}

// Without its original, a copy is counted with the last message that its place has. A first copy that late
// has been counted as missing.
void LateCopies::move_copies(Pending& from, Pending* original, int64_t position) {
  const Time before = window_.at(window_.begin()).identity.time + kMillisecond;
  for (const uint32_t log : by_rank_) {
    if (!from.is_at(log)) continue;
    Sight& sight = from.message.at[log];
    Pending* to = original;
    if (to == nullptr && history(log).had_once(from.identity, before)) {
      for (int64_t back = position; to == nullptr && back-- > window_.begin();) {
        if (window_.at(back).is_at(log)) to = &window_.at(back);
      }
    }
    if (to != nullptr && to->is_at(log)) {
      to->message.extras.push_back({log, sight.first});
    } else if (to != nullptr) {
      // Where the matching guesses, it may have come in its turn and been taken for another.
      to->message.at[log] = {sight.first, 0, Sight::State::present,
                             !input_.logs.split && !likeness_[log].coarse};
      ++to->holders;
    }
    for (const ExtraCopy& extra : from.message.extras) {
      if (to != nullptr && extra.log == log) to->message.extras.push_back(extra);
    }
    sight.state = Sight::State::absent;
  }
  from.holders = 0;
  from.identity.flags |= Arrival::kAnnouncement;  // nothing matches it any more
}

}  // namespace mcscope::analyzer
