// Matches messages without numbers by length, content, IP ID and order. One log, or the numbered logs
// together, lead: their messages enter a sliding window, and the other logs follow a little behind.
#include <algorithm>

#include "analyzer/ledger/match/content_cursor.hpp"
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

StreamTraits traits_of(const MatchInput& input, uint32_t leading) {
  const ArrivalLog& leader = input.logs.places[leading].log;
  StreamTraits traits{.spacing = (leader.when.to - leader.when.from) / static_cast<Duration>(leader.size()),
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

ContentKey key_of(const MatchInput& input, IntactFields intact) {
  uint8_t cut = wire::Fingerprint::kBodyBytes;
  uint8_t held = 0;
  for (uint32_t index = 0; index < input.logs.places.size(); ++index) {
    const ArrivalLog& log = input.logs.places[index].log;
    cut = std::min(cut, log.least_cut);
    held = std::max(held, log.most_held);
    intact.sums = intact.sums && log.summed == log.size();
    intact.ip_ids = intact.ip_ids && input.sees_ip_ids(index) && !input.logs.places[index].numbered;
  }
  return {.body = held <= cut,
          .head = cut >= wire::Fingerprint::kHeadBytes,
          .sum = intact.sums,
          .ip_id = intact.ip_ids};
}

class ContentMatcher final : public Matcher {
 public:
  ContentMatcher(const MatchInput& input, std::unique_ptr<Matcher> numbered, std::vector<IntervalSet> wanted,
                 bool doubtful)
      : input_(input),
        doubtful_(doubtful),
        numbered_(std::move(numbered)),
        first_follower_(numbered_ ? 0 : 1),
        slice_(std::clamp<int64_t>((1 << 15) / std::ssize(input.logs.places), 1024, 4096)) {
    const std::vector<PlaceLog>& logs = input.logs.places;
    std::multimap<std::tuple<int, bool, bool, int64_t>, ContentCursor> ranked;
    for (uint32_t log = 0; log < logs.size(); ++log) {
      if (logs[log].numbered) continue;
      ContentCursor cursor(input_, log, std::move(wanted[log]));
      const auto rank = cursor.rank();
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
    IntactFields intact;
    for (ContentCursor& cursor : std::span(cursors_).subspan(1)) {
      const IntactFields own = cursor.calibrate(cursors_[0]);
      intact = {intact.ip_ids && own.ip_ids, intact.sums && own.sums};
    }
    window_ = {std::min<size_t>(traits.longest, 4 * slice_), key_of(input, intact)};
    if (!numbered_ && traits.mostly_distinct && logs.size() > 1)
      late_copies_.emplace(input_, window_, cursors_);
  }

  const Message* next() override {
    while (true) {
      while (window_.begin() >= ready_end_) {
        if (horizon_ == kForever) return nullptr;
        slide();
      }
      const bool was_copy = window_.at(window_.begin()).holders == 0;
      Message& message = window_.take();
      if (was_copy) continue;
      if (strangers_) part_clock_domains(input_, message);
      if (doubtful_) {
        message.doubtful = true;
        message.extras.clear();
        for (Sight& sight : message.at) sight.late = false;
      }
      return &message;
    }
  }

 private:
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
    for (ContentCursor& cursor : cursors_) {
      const auto sight_at = [&](int64_t position) -> Sight& {
        return window_.at(position).message.at[cursor.log()];
      };
      int64_t later = ready_end_;
      while (later < window_.end() && !present(sight_at(later))) ++later;
      Time next = later < window_.end() ? sight_at(later).first.time : cursor.time_ahead(0);
      for (int64_t position = ready_end_; position-- > window_.begin();) {
        Sight& sight = sight_at(position);
        sight.next = next;
        if (present(sight)) next = sight.first.time;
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
  bool doubtful_;
  bool strangers_ = false;  // had they shared a message, their clocks would have been aligned
  std::unique_ptr<Matcher> numbered_;
  size_t first_follower_;  // 1 if the first cursor leads, 0 if the numbered logs do
  int64_t slice_;
  MessageWindow window_{1, {}};
  std::vector<ContentCursor> cursors_;
  std::optional<LateCopies> late_copies_;
  int64_t ready_end_ = 0;  // the messages before this position may be given out
  Time leader_horizon_ = kAlways;
  Time horizon_ = kAlways;
  uint32_t run_ = 0;
};

// Segments are matched partly by guessing. A wrong guess invents messages, which then leave holes in every
// log, or in the sender's.
bool has_no_complete_log(const MatchInput& input) {
  const size_t logs = input.logs.places.size();
  ContentMatcher trial(input, nullptr, std::vector<IntervalSet>(logs), false);
  std::vector<bool> begun(logs);
  std::vector<bool> holed(logs);
  while (const Message* message = trial.next()) {
    for (size_t log = 0; log < logs; ++log) {
      const Sight& sight = message->at[log];
      if (sight.state == Sight::State::present) {
        begun[log] = true;
      } else if (begun[log] && sight.next != kForever) {
        if (input.at_sender(log) && input.place(log).blind.empty()) return true;
        holed[log] = true;
      }
    }
  }
  return std::ranges::find(holed, false) == holed.end();
}

}  // namespace

std::unique_ptr<Matcher> match_by_content(const MatchInput& input, std::unique_ptr<Matcher> numbered,
                                          std::vector<IntervalSet> wanted) {
  const bool has_gaps = numbered && input.fill_gaps;
  const bool doubtful = input.logs.indistinct || (input.logs.split && has_no_complete_log(input));
  std::unique_ptr<Matcher> all =
      std::make_unique<ContentMatcher>(input, std::move(numbered), std::move(wanted), doubtful);
  return has_gaps ? without_filled_gaps(std::move(all)) : std::move(all);
}

}  // namespace mcscope::analyzer
