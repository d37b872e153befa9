// Matches messages without numbers by length, content, IP ID and order. One log, or the numbered logs
// together, lead: their messages enter a sliding window, and the other logs follow a little behind.
#include <algorithm>
#include <numeric>

#include "analyzer/ledger/match/content_cursor.hpp"
#include "analyzer/ledger/match/doubts.hpp"
#include "analyzer/ledger/match/late_copies.hpp"

namespace mcscope::analyzer {
namespace {

// Repeats that keep their IP ID are copies, and say nothing of what was sent.
bool is_mostly_distinct(const ArrivalLog& log, uint64_t leaders_size) {
  const uint64_t same_ids =
      log.number_bits == 0 && log.ip_ids_changed * 4 > log.size() ? log.size() - 1 - log.ip_ids_changed : 0;
  return log.size() >= 8 && log.size() * 4 >= leaders_size &&
         (log.repeats - std::min(log.repeats, same_ids)) * 6 <= log.size();
}

// Late copies after the stream's end must not stretch it.
Duration spacing_of(const ArrivalLog& log) {
  const Duration mean = (log.when.to - log.when.from) / static_cast<Duration>(log.size());
  const uint64_t margin = log.size() / 8;
  if (margin < 2) return mean;
  ArrivalReader arrivals(log);
  const Duration middle = (arrivals[log.size() - margin].time - arrivals[margin].time) /
                          static_cast<Duration>(log.size() - 2 * margin);
  return middle > 0 && middle * 2 < mean ? middle : mean;
}

StreamTraits traits_of(const MatchInput& input, uint32_t leading) {
  const ArrivalLog& leader = input.logs.places[leading].log;
  constexpr Duration kWidest = kForever / 16;  // its multiples must not overflow
  StreamTraits traits{.spacing = std::min(spacing_of(leader), kWidest),
                      .inner_segments = input.logs.split,
                      .leader = leading};
  for (uint32_t log = 0; log < input.logs.places.size(); ++log) {
    traits.mostly_distinct =
        traits.mostly_distinct || is_mostly_distinct(input.logs.places[log].log, leader.size());
    traits.longest = std::max(traits.longest, input.logs.places[log].log.size());
    traits.uncertainty = std::max(traits.uncertainty, input.clock(log).uncertainty);
  }
  return traits;
}

// Those that tell fewer messages apart than another which saw about as much of the stream.
std::vector<bool> poor_logs(const MatchInput& input, const std::vector<int>& varieties) {
  const std::vector<PlaceLog>& logs = input.logs.places;
  const auto longest = static_cast<size_t>(
      std::ranges::max_element(logs, {}, [](const PlaceLog& entry) { return entry.log.size(); }) -
      logs.begin());
  const auto is_rival = [&](size_t log) {
    return logs[log].log.size() * 4 >= logs[longest].log.size() * 3 &&
           input.clock(log).domain == input.clock(longest).domain;
  };
  int richest = 0;
  for (size_t log = 0; log < logs.size(); ++log)
    richest = std::max(richest, is_rival(log) ? varieties[log] : 0);
  std::vector<bool> poor(logs.size());
  for (size_t log = 0; log < logs.size(); ++log)
    poor[log] = is_rival(log) ? varieties[log] * 4 < richest * 3 : richest != 0;
  return poor;
}

class ContentMatcher final : public Matcher {
 public:
  ContentMatcher(const MatchInput& input, std::unique_ptr<Matcher> numbered, std::vector<IntervalSet> wanted)
      : input_(input),
        numbered_(std::move(numbered)),
        first_follower_(numbered_ ? 0 : 1),
        slice_(std::clamp<int64_t>((1 << 15) / std::ssize(input.logs.places), 1024, 4096)) {
    const std::vector<PlaceLog>& logs = input.logs.places;
    std::vector<uint32_t> all(logs.size());
    std::iota(all.begin(), all.end(), 0);
    const bool on_wires =
        std::ranges::all_of(all, [&](uint32_t log) { return input.place(log).kind == PlaceKind::wire; });
    const bool compares = !numbered_ && logs.size() > 1 && (on_wires || input.logs.split);
    std::vector<int> varieties(logs.size());
    for (uint32_t log = 0; compares && log < logs.size(); ++log)
      varieties[log] = variety_of(logs[log].log, key_of(input, {&log, 1}, {.ip_ids = false}));
    const std::vector<bool> poor = poor_logs(input, varieties);
    std::multimap<ContentCursor::Rank, ContentCursor> ranked;
    for (uint32_t log = 0; log < logs.size(); ++log) {
      if (logs[log].numbered) continue;
      ContentCursor cursor(input_, log, std::move(wanted[log]));
      const auto rank = cursor.rank(poor[log]);
      ranked.emplace(rank, std::move(cursor));
    }
    for (auto& [rank, cursor] : ranked) cursors_.push_back(std::move(cursor));
    const auto first_numbered =
        std::find_if(logs.begin(), logs.end(), [](const PlaceLog& entry) { return entry.numbered; });
    const StreamTraits traits = traits_of(
        input, numbered_ ? static_cast<uint32_t>(first_numbered - logs.begin()) : cursors_[0].log());
    for (size_t i = 0; i < cursors_.size(); ++i) cursors_[i].start(window_, traits, i < first_follower_);
    for (uint32_t log = 0; log < logs.size(); ++log)
      strangers_ = strangers_ || (!numbered_ && input.clock(log).domain != input.clock(0).domain);
    std::vector<IntactFields> intact(cursors_.size());
    IntactFields everywhere;
    for (size_t i = 1; i < cursors_.size(); ++i) {
      intact[i] = cursors_[i].calibrate(cursors_[0]);
      everywhere = {everywhere.ip_ids && intact[i].ip_ids, everywhere.sums && intact[i].sums};
    }
    window_ = {std::min<size_t>(traits.longest, 4 * slice_), key_of(input, all, everywhere)};
    if (compares) {
      weigh_likeness(varieties, intact);
      // What the leader lacks is best put in its place by those that need not guess.
      std::ranges::stable_sort(std::span(cursors_).subspan(1), {}, [](const ContentCursor& cursor) {
        return std::tuple(cursor.likeness().blind, cursor.likeness().coarse, !cursor.compares_ip_ids());
      });
      doubts_.emplace(input_, window_, cursors_);
    }
    if (!numbered_ && traits.mostly_distinct && logs.size() > 1)
      late_copies_.emplace(input_, window_, cursors_);
  }

  const Message* next() override {
    while (true) {
      while (window_.begin() >= ready_end_) {
        if (horizon_ == kForever) return nullptr;
        slide();
      }
      window_.prefetch_after(window_.begin());
      const Pending& oldest = window_.at(window_.begin());
      const bool was_copy = oldest.holders == 0;
      const bool doubtful = !was_copy && doubts_ && (input_.logs.indistinct || doubts_->is_doubtful(oldest));
      Message& message = window_.take();
      if (was_copy) continue;
      if (strangers_) part_clock_domains(input_, message);
      message.doubtful = doubtful;
      return &message;
    }
  }

 private:
  // One short snap length must not blur what the other logs tell apart. `varieties` is by log, and `intact`
  // by cursor.
  void weigh_likeness(const std::vector<int>& varieties, const std::vector<IntactFields>& intact) {
    constexpr int kAmple = 90;
    constexpr int kScant = 25;
    const uint32_t leader = cursors_[0].log();
    const ArrivalLog& leading = input_.logs.places[leader].log;
    if (variety_of(leading, window_.key()) >= kAmple) return;
    for (size_t i = 0; i < cursors_.size(); ++i) {
      const std::array pair = {leader, cursors_[i].log()};
      const ContentKey key = key_of(input_, pair, intact[i]);
      const ContentKey finest = with_word_bits(key, input_, pair);
      const auto loses_by_it = [&](uint32_t log) {
        const ContentKey own = key_of(input_, {&log, 1}, {});
        return ((own.body && !key.body) || (own.sum && !key.sum)) &&
               variety_of(leading, key) * 100 < varieties[log] * kAmple;
      };
      cursors_[i].set_likeness({.index = window_.index_by(finest),
                                .coarse = std::ranges::any_of(pair, loses_by_it),
                                .blind = variety_of(leading, finest, Among::neighbours) <= kScant});
    }
  }

  // Takes in the leader's next messages and what the others saw meanwhile, then lets go of the oldest.
  void slide() {
    if (horizon_ == leader_horizon_) load_leader();
    horizon_ = leader_horizon_;
    const auto followers = std::span(cursors_).subspan(first_follower_);
    // Each must get on by one arrival at least, even if its stamps go back.
    for (ContentCursor& cursor : followers)
      horizon_ = std::min(horizon_, std::max(cursor.due_ahead(0), cursor.due_ahead(slice_)));
    for (ContentCursor& cursor : followers) lay(cursor, horizon_, UINT64_MAX);

    int64_t passed = window_.end();
    while (passed > window_.begin() && window_.at(passed - 1).identity.time > horizon_) --passed;
    // With stamps that never advance, the window must still slide.
    ready_end_ =
        horizon_ == kForever ? window_.end() : std::max(passed - 2 * slice_, window_.end() - 32 * slice_);
    if (late_copies_) late_copies_->fold(std::min(ready_end_ + slice_, window_.end()));
    if (doubts_) doubts_->survey(std::min(ready_end_ + slice_, window_.end()));
    if (ready_end_ > window_.begin()) note_next_arrivals();
  }

  // The others stay half a slice behind it, so that an error of the clocks does not put them ahead.
  void load_leader() {
    if (first_follower_ == 1) lay(cursors_[0], kForever, slice_);
    for (int64_t i = 0; i < slice_ && numbered_; ++i) {
      const Message* message = numbered_->next();
      if (message == nullptr) {
        numbered_.reset();
        break;
      }
      const bool seen = message->origin != Message::kNowhere;
      Pending& pending =
          window_.create(seen ? message->first() : Arrival{.flags = Arrival::kAnnouncement}, window_.end());
      pending.identity.time = message->time;
      pending.message = *message;
      pending.has_ip_id = seen && input_.sees_ip_ids(message->origin);
      window_.append(pending);
      run_ = message->run;
    }
    if (first_follower_ == 1 ? cursors_[0].done() : !numbered_) {
      leader_horizon_ = kForever;
    } else if (window_.begin() < window_.end()) {
      leader_horizon_ = std::min(
          window_.at(std::max(window_.begin(), window_.end() - slice_ / 2)).identity.time, kForever - 1);
    }
  }

  void lay(ContentCursor& cursor, Time horizon, uint64_t most) {
    cursor.lay(horizon, most, run_);
    if (cursor.insertions().empty()) return;
    for (ContentCursor& each : cursors_) each.hold();
    window_.insert(cursor.insertions());
    for (ContentCursor& each : cursors_) each.resume();
  }

  void note_next_arrivals() {
    const auto present = [](const Sight& sight) { return sight.state == Sight::State::present; };
    std::vector<std::pair<uint32_t, Time>> next_by_log;
    for (ContentCursor& cursor : cursors_) {
      const auto sight_at = [&](int64_t position) -> Sight& {
        return window_.at(position).message.at[cursor.log()];
      };
      int64_t later = ready_end_;
      while (later < window_.end() && !present(sight_at(later))) ++later;
      next_by_log.emplace_back(cursor.log(),
                               later < window_.end() ? sight_at(later).first.time : cursor.time_ahead(0));
    }
    for (int64_t position = ready_end_; position-- > window_.begin();) {
      Sight* const sights = window_.at(position).message.at.data();
      for (auto& [log, next] : next_by_log) {
        sights[log].next = next;
        if (present(sights[log])) next = sights[log].first.time;
      }
    }
    // Messages that only a log without numbers saw lie between the numbered logs' arrivals as their
    // successors do.
    for (int64_t position = std::min(ready_end_ + 1, window_.end());
         first_follower_ == 0 && position-- > window_.begin();) {
      Message& message = window_.at(position).message;
      for (uint32_t log = 0; !message.number && log < message.at.size(); ++log) {
        if (!input_.logs.places[log].numbered) continue;
        const Sight after =
            position + 1 < window_.end() ? window_.at(position + 1).message.at[log] : Sight{.next = kForever};
        message.at[log].next = present(after) ? after.first.time : after.next;
      }
    }
  }

  MatchInput input_;
  bool strangers_ = false;  // had they shared a message, their clocks would have been aligned
  std::unique_ptr<Matcher> numbered_;
  size_t first_follower_;  // 1 if the first cursor leads, 0 if the numbered logs do
  int64_t slice_;
  MessageWindow window_{1, {}};
  std::vector<ContentCursor> cursors_;
  std::optional<LateCopies> late_copies_;
  std::optional<Doubts> doubts_;
  int64_t ready_end_ = 0;  // the messages before this position may be given out
  Time leader_horizon_ = kAlways;
  Time horizon_ = kAlways;
  uint32_t run_ = 0;
};

}  // namespace

std::unique_ptr<Matcher> match_by_content(const MatchInput& input, std::unique_ptr<Matcher> numbered,
                                          std::vector<IntervalSet> wanted) {
  const bool has_gaps = numbered && input.fill_gaps;
  std::unique_ptr<Matcher> all =
      std::make_unique<ContentMatcher>(input, std::move(numbered), std::move(wanted));
  return has_gaps ? without_filled_gaps(std::move(all)) : std::move(all);
}

}  // namespace mcscope::analyzer
