#include "analyzer/ledger/match/runs.hpp"

#include <algorithm>

#include "analyzer/align/log_search.hpp"
#include "base/parallel.hpp"

namespace mcscope::analyzer {
namespace {

// Copies made by a loop or a mirror come sooner than a program can start again.
constexpr Duration kQuickestRestart = 10 * kMillisecond;
// Numbers this close belong together, although some between them went to other groups or were lost.
constexpr int64_t kNear = 16;
constexpr int64_t kLongReplay = 64;
constexpr int64_t kLeastQuickRun = 2;

enum class Sign : uint8_t {
  quick,  // the run is gone over again so soon that only other places can tell it from copies
  likely,
  proven,  // a number came again with other content, or the sender's own port shows it
};

struct Restart {
  size_t log;
  uint64_t index;
  Time before;  // the old run's last arrival here, on the common clock
  Time after;   // the new run's first
  uint32_t last_number;
  uint32_t first_number;
  Sign sign;
};

// Judges one place's backward steps.
class RestartFinder {
 public:
  RestartFinder(const MatchInput& input, size_t log)
      : input_(input),
        log_(log),
        arrivals_(input.logs.places[log].log),
        size_(input.logs.places[log].log.size()),
        bits_(input.stream.number_bits),
        recent_(std::bit_ceil(std::min<uint64_t>(size_, 4096))) {}

  void find(std::vector<Restart>& restarts) {
    std::optional<Time> previous;
    Time last_word = kAlways;  // of the heartbeats
    for (uint64_t index = 0; index < size_; ++index) {
      const Arrival& arrival = arrivals_.at(index);
      const bool announced = (arrival.flags & Arrival::kNewRun) != 0;
      if (!announced && skipped(arrival)) {
        if ((arrival.flags & (Arrival::kOutside | Arrival::kRepair | Arrival::kBadIcrc)) != 0) continue;
        if (previous) top_ += std::max<int64_t>(0, number_step(top_, arrival.number, bits_));
        last_word = arrival.time;
        continue;
      }
      int64_t number = top_ + number_step(top_, arrival.number, bits_);
      if (!previous || announced) {
        const Time before = std::max(previous.value_or(kAlways), last_word);
        if (announced && before != kAlways) {
          const Clock& clock = input_.clock(log_);
          restarts.push_back({log_, index, clock.to_common(before), clock.to_common(arrival.time),
                              static_cast<uint32_t>(top_), arrival.number, Sign::proven});
        }
        number = begin_run(arrival);
      } else if (number <= top_) {
        if (const auto sign = judge(index, arrival, number)) {
          const Clock& clock = input_.clock(log_);
          restarts.push_back({log_, index, clock.to_common(*previous), clock.to_common(arrival.time),
                              static_cast<uint32_t>(top_), arrival.number, *sign});
          number = begin_run(arrival);
        } else {
          last_back_ = number;
        }
      }
      previous = arrival.time;
      run_size_ += number > top_;
      top_ = std::max(top_, number);
      Remembered& slot = recent_[number & (recent_.size() - 1)];
      if (slot.run != run_ || slot.number < number) {
        slot.number = number;
        slot.run = run_;
        slot.arrival = arrival;
      }
      if (const Range* range = arrivals_.range_at(index); range != nullptr && number == top_) {
        const auto rest = static_cast<int64_t>(range->end() - 1 - index);
        passed_.emplace_back(number - static_cast<int64_t>(index - range->index) * range->step, range);
        top_ += rest * range->step;
        run_size_ += rest;
        previous = range->first.time + range->duration;
        index += rest;
      } else if (range == nullptr) {
        index += pass_rising(index + 1, *previous);
      }
    }
  }

 private:
  struct Remembered {
    int64_t number = 0;
    uint32_t run = 0;
    Arrival arrival{};
  };

  // Takes the plain arrivals from `index` on whose numbers rise, as find() would. Returns how many.
  uint64_t pass_rising(uint64_t index, Time& previous) {
    if (index == size_ || arrivals_.range_at(index) != nullptr) return 0;
    const size_t mask = recent_.size() - 1;
    int64_t top = top_;
    int64_t passed = 0;
    for (const Arrival& arrival : arrivals_.from(index, size_)) {
      const int64_t step = number_step(top, arrival.number, bits_);
      if (step <= 0 || !arrival.is_plain()) break;
      top += step;
      recent_[top & mask] = {top, run_, arrival};
      previous = arrival.time;
      ++passed;
    }
    top_ = top;
    run_size_ += passed;
    return passed;
  }

  bool skipped(const Arrival& arrival) const {
    return arrival.flags != 0 &&
           (input_.is_corrupt(log_, arrival) ||
            (arrival.flags & (Arrival::kAnnouncement | Arrival::kOutside | Arrival::kRepair)) != 0);
  }

  // The run's first arrival with that number, if it is among the recent ones.
  std::optional<Arrival> original_of(int64_t number) const {
    const Remembered& slot = recent_[number & (recent_.size() - 1)];
    const auto next = std::ranges::upper_bound(passed_, number, {}, &std::pair<int64_t, const Range*>::first);
    if (!passed_.empty() && top_ - number >= std::ssize(recent_) * passed_.back().second->step)
      return std::nullopt;
    if (next != passed_.begin()) {
      const auto& [first, range] = next[-1];
      if ((number - first) % range->step == 0 && (number - first) / range->step < range->messages)
        return range->at((number - first) / range->step);
    }
    return slot.run == run_ && slot.number == number ? std::optional(slot.arrival) : std::nullopt;
  }

  int64_t begin_run(const Arrival& arrival) {
    passed_.clear();
    ++run_;
    run_size_ = 1;
    started_ = arrival.time;
    last_back_.reset();
    return first_ = top_ = arrival.number;
  }

  // Nothing for a duplicate or a late message.
  std::optional<Sign> judge(uint64_t index, const Arrival& arrival, int64_t number) {
    const std::optional<Arrival> original = original_of(number);
    const bool from_start = number <= first_ + kNear || arrival.number <= 1;
    const bool by_application = input_.stream.numbering == Numbering::sequence;
    // A feed's heartbeats repeat its last number, and its retransmissions may be packed anew.
    if (by_application && number == top_) return std::nullopt;
    // A late packet fills a gap, however many messages it holds.
    if (by_application && !original && number > first_ && top_ - number < std::ssize(recent_) &&
        !next_packet_repeats(index))
      return std::nullopt;
    const bool differs = original.has_value() && !same_content(*original, arrival);
    const Duration age = arrival.time - (original.has_value() ? original->time : started_);
    const bool renumbered =
        original.has_value() && from_start && original->ip_id != arrival.ip_id && age >= kMillisecond;
    if (index < examined_up_to_ && !differs) return std::nullopt;
    const bool quick = from_start && age < kQuickestRestart && top_ - number >= kLeastQuickRun - 1 &&
                       (!original || original->marking == arrival.marking);
    if (!differs && !renumbered && !quick && top_ - number < kLongReplay &&
        (!from_start || age < kQuickestRestart))
      return std::nullopt;
    // A longer second path delivers its last copies after the stream's end.
    if (!differs && last_back_ && number > *last_back_ && number - *last_back_ <= kNear) return std::nullopt;

    const auto replayed = replay_length(index, number);
    if (!replayed) return std::nullopt;
    if (differs) return Sign::proven;
    // Late copies are a few of the run's messages, and a restart goes through them all.
    const bool dense = replayed_span_ / *replayed <= 2 * ((top_ - first_ + 1) / run_size_);
    const bool from_first = number <= first_ + 1 || arrival.number <= 1 || *replayed >= kNear / 2;
    if (!renumbered && original.has_value() && !(dense && from_first)) return std::nullopt;
    const bool again_from_start =
        from_start && age >= kQuickestRestart && (*replayed >= 2 || (age >= kSecond && top_ == first_));
    const bool long_replay = *replayed >= kLongReplay && (!original || age >= kQuickestRestart || from_start);
    const bool before_the_start = !original && number < first_ - kLongReplay;
    if (renumbered || again_from_start || long_replay || before_the_start) return Sign::likely;
    if (quick && *replayed >= kLeastQuickRun) return input_.at_sender(log_) ? Sign::proven : Sign::quick;
    return std::nullopt;
  }

  bool next_packet_repeats(uint64_t index) {
    ArrivalReader ahead = arrivals_;
    while (++index < size_ && (ahead.at(index).flags & Arrival::kContinuation) != 0) continue;
    if (index == size_ || skipped(ahead.at(index))) return false;
    const int64_t number = top_ + number_step(top_, ahead.at(index).number, bits_);
    return number != top_ && original_of(number);
  }

  // How many arrivals go over old numbers again; nothing if the old run carries on in between.
  std::optional<int64_t> replay_length(uint64_t index, int64_t number) {
    ArrivalReader ahead = arrivals_;
    int64_t climbed = number;
    int64_t length = 1;
    int64_t widest = 1;
    replayed_span_ = 1;
    for (examined_up_to_ = index + 1; examined_up_to_ < size_; ++examined_up_to_) {
      const Arrival arrival = ahead[examined_up_to_];
      if ((arrival.flags & Arrival::kNewRun) != 0) break;
      if (skipped(arrival)) continue;
      const int64_t next = climbed + number_step(climbed, arrival.number, bits_);
      if (next > top_) {
        // An outage in the new run may take it past the old one's end, but hardly to just that end.
        const bool outage = length >= kLongReplay && next - top_ > kNear;
        return outage || next - climbed <= widest * std::min(length, kNear) ? std::optional(length)
                                                                            : std::nullopt;
      }
      if (next <= number && climbed > number) break;  // it starts once more
      if (next > climbed) {
        widest = std::max(widest, next - climbed);
        climbed = next;
        replayed_span_ = climbed - number + 1;
        ++length;
        if (const Range* range = ahead.range_at(examined_up_to_)) {
          const int64_t rest = std::min(static_cast<int64_t>(range->end() - 1 - examined_up_to_),
                                        (top_ - climbed) / range->step);
          if (rest > 0) widest = std::max<int64_t>(widest, range->step);
          examined_up_to_ += rest;
          climbed += rest * range->step;
          replayed_span_ = climbed - number + 1;
          length += rest;
        }
      }
    }
    return length;
  }

  const MatchInput& input_;
  size_t log_;
  ArrivalReader arrivals_;
  uint64_t size_;
  uint32_t bits_;
  std::vector<Remembered> recent_;
  std::vector<std::pair<int64_t, const Range*>> passed_;  // the run's ranges, by their first numbers
  uint32_t run_ = 0;
  int64_t first_ = 0;
  int64_t top_ = 0;
  Time started_ = 0;
  std::optional<int64_t> last_back_;
  uint64_t examined_up_to_ = 0;
  int64_t run_size_ = 0;       // messages
  int64_t replayed_span_ = 0;  // numbers, of the last replay that was measured
};

std::vector<Restart> find_restarts(const MatchInput& input) {
  constexpr uint64_t kWorthAThread = 1 << 16;
  const std::vector<PlaceLog>& logs = input.logs.places;
  std::vector<std::vector<Restart>> by_log(logs.size());
  const auto search = [&](size_t log) {
    if (logs[log].numbered && logs[log].log.numbers_back > 0) RestartFinder(input, log).find(by_log[log]);
  };
  if (std::ranges::any_of(logs, [](const PlaceLog& entry) { return entry.log.size() >= kWorthAThread; })) {
    in_parallel(logs.size(), search);
  } else {
    for (size_t log = 0; log < logs.size(); ++log) search(log);
  }
  std::vector<Restart> all;
  for (const std::vector<Restart>& restarts : by_log) all.insert(all.end(), restarts.begin(), restarts.end());
  return all;
}

// One restart, as all the places that noticed it saw it.
struct Cut {
  Interval silence;
  std::map<size_t, const Restart*> seen;  // by log
};

// Places that saw one restart were all silent at its moment, unless a queue held one of them up.
std::vector<Cut> gather_cuts(const MatchInput& input, const std::vector<Restart>& restarts) {
  std::vector<Cut> cuts;
  std::vector<size_t> next_cut(input.logs.places.size());  // by log: the first after its last
  for (const Restart& restart : restarts) {
    size_t& next = next_cut[restart.log];
    const Duration slack = 2 * input.clock(restart.log).uncertainty;
    const auto alike = [&](const Cut& cut) {
      const Restart& theirs = *cut.seen.begin()->second;
      const uint32_t bits = input.stream.number_bits;
      return std::abs(number_step(theirs.last_number, restart.last_number, bits)) <= kNear &&
             std::abs(number_step(theirs.first_number, restart.first_number, bits)) <= kNear;
    };
    const auto in_silence = [&](const Cut& cut) { return restart.before <= cut.silence.to + slack; };
    const auto held_up = [&](const Cut& cut) {
      return !in_silence(cut) && restart.before - cut.silence.to < kLongestQueue && alike(cut);
    };
    // A place that began to watch later has not missed the cuts before.
    const Time began = input.clock(restart.log).to_common(input.logs.places[restart.log].log.when.from);
    while (next < cuts.size() && cuts[next].silence.from < began - slack &&
           cuts[next].silence.to < began + slack)
      ++next;
    size_t joins = cuts.size();
    if (next < cuts.size() && held_up(cuts[next]) && (next + 1 == cuts.size() || !in_silence(cuts.back()))) {
      joins = next;
    } else if (next < cuts.size() && in_silence(cuts.back())) {
      Interval& silence = cuts[--joins].silence;
      silence.from = std::min(std::max(silence.from, restart.before), silence.to);
    } else {
      cuts.push_back({{restart.before, restart.after}, {}});
    }
    cuts[joins].seen[restart.log] = &restart;
    next = joins + 1;
  }
  return cuts;
}

// Goes through the cuts in order, with a bookmark in each log.
class RunSplitter {
 public:
  explicit RunSplitter(const MatchInput& input)
      : input_(input), starts_(input.logs.places.size()), bookmarks_(starts_.size()) {
    for (size_t log = 0; log < starts_.size(); ++log) {
      readers_.emplace_back(input.logs.places[log].log);
      if (input.logs.places[log].numbered) starts_[log].push_back(0);
    }
  }

  void add(const Cut& cut) {
    if (contradicted(cut)) return;
    for (size_t log = 0; log < starts_.size(); ++log) {
      if (starts_[log].empty()) continue;
      const auto own = cut.seen.find(log);
      const Duration early =
          std::min((cut.silence.to - cut.silence.from) / 2, kQuickestRestart + input_.clock(log).uncertainty);
      const uint64_t last = starts_[log].back();
      starts_[log].push_back(
          own != cut.seen.end() ? std::max(own->second->index, last)
                                : first_from(readers_[log], input_.clock(log), cut.silence.to - early, last));
    }
  }

  std::vector<std::vector<uint64_t>> finish() {
    for (size_t log = 0; log < starts_.size(); ++log) {
      if (!starts_[log].empty()) starts_[log].push_back(readers_[log].size());
    }
    return std::move(starts_);
  }

 private:
  // What looks like a restart at some places is delayed copies, or numbers that wrapped during their silence,
  // if another place saw the sender simply carry on.
  bool contradicted(const Cut& cut) {
    const Restart* best = nullptr;
    const auto weight = [&](const Restart* restart) {
      return std::tuple(input_.at_sender(restart->log), restart->sign, -restart->after);
    };
    for (const auto& [log, restart] : cut.seen)
      best = best == nullptr || weight(restart) > weight(best) ? restart : best;
    const bool at_sender = input_.at_sender(best->log);
    if (best->sign == Sign::quick && cut.seen.size() == 1) return true;
    const Clock& own = input_.clock(best->log);
    int saw_nothing = 0;
    for (size_t log = 0; log < starts_.size() && !at_sender; ++log) {
      const Clock& clock = input_.clock(log);
      if (starts_[log].empty() || clock.domain != own.domain || cut.seen.contains(log)) continue;
      const Duration slack = own.uncertainty + clock.uncertainty + kMillisecond;
      ArrivalReader& arrivals = readers_[log];
      bookmarks_[log] = first_from(arrivals, clock, cut.silence.to, bookmarks_[log]);
      const uint64_t index = first_from(arrivals, clock, best->after, bookmarks_[log]);
      if (index == 0) continue;
      const Arrival last = arrivals[index - 1];
      const Time time = clock.to_common(last.time);
      if (index == arrivals.size()) {
        if (best->sign == Sign::proven ||
            !input_.place(log).watched.covers({best->before, best->after + slack}))
          continue;
        if (input_.at_sender(log)) return true;
        saw_nothing += time >= best->before - slack;
        continue;
      }
      const int64_t step = number_step(last.number, arrivals[index].number, input_.stream.number_bits);
      if (step > 0 && step <= kNear && time >= best->before - slack &&
          time < best->after - 2 * (own.uncertainty + clock.uncertainty))
        return true;
    }
    // One other may simply have left the group.
    return best->sign == Sign::quick ? saw_nothing > 0 : saw_nothing >= 2 && cut.seen.size() == 1;
  }

  const MatchInput& input_;
  std::vector<std::vector<uint64_t>> starts_;
  std::vector<uint64_t> bookmarks_;
  std::vector<ArrivalReader> readers_;
};

}  // namespace

std::vector<std::vector<uint64_t>> split_into_runs(const MatchInput& input) {
  std::vector<Restart> restarts = find_restarts(input);
  std::ranges::stable_sort(restarts, {}, &Restart::after);
  RunSplitter splitter(input);
  for (const Cut& cut : gather_cuts(input, restarts)) splitter.add(cut);
  return splitter.finish();
}

}  // namespace mcscope::analyzer
