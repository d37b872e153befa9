#include "analyzer/ledger/match/runs.hpp"

#include <algorithm>

#include "base/parallel.hpp"

namespace mcscope::analyzer {
namespace {

// Copies made by a loop or a mirror come sooner than a program can start again.
constexpr Duration kQuickestRestart = 10 * kMillisecond;
// Numbers this close belong together, although some between them went to other groups or were lost.
constexpr int64_t kNear = 16;
constexpr int64_t kLongReplay = 64;

struct Restart {
  size_t log;
  uint64_t index;
  Time before;  // the old run's last arrival here, on the common clock
  Time after;   // the new run's first
  bool proven;  // a number came again with other content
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
          restarts.push_back({log_, index, clock.to_common(before), clock.to_common(arrival.time), true});
        }
        number = begin_run(arrival);
      } else if (number <= top_) {
        if (const auto proven = judge(index, arrival, number)) {
          const Clock& clock = input_.clock(log_);
          restarts.push_back(
              {log_, index, clock.to_common(*previous), clock.to_common(arrival.time), *proven});
          number = begin_run(arrival);
        } else {
          last_back_ = number;
        }
      }
      previous = arrival.time;
      top_ = std::max(top_, number);
      Remembered& slot = recent_[number & (recent_.size() - 1)];
      if (slot.run == run_ && slot.number >= number) continue;
      slot.number = number;
      slot.run = run_;
      slot.arrival = arrival;
    }
  }

 private:
  struct Remembered {
    int64_t number = 0;
    uint32_t run = 0;
    Arrival arrival{};
  };

  bool skipped(const Arrival& arrival) const {
    return arrival.flags != 0 &&
           (input_.is_corrupt(log_, arrival) ||
            (arrival.flags & (Arrival::kAnnouncement | Arrival::kOutside | Arrival::kRepair)) != 0);
  }

  int64_t begin_run(const Arrival& arrival) {
    ++run_;
    started_ = arrival.time;
    last_back_.reset();
    return first_ = top_ = arrival.number;
  }

  // Nothing for a duplicate or a late message; else whether the restart is proven.
  std::optional<bool> judge(uint64_t index, const Arrival& arrival, int64_t number) {
    const Remembered& slot = recent_[number & (recent_.size() - 1)];
    const Arrival* original = slot.run == run_ && slot.number == number ? &slot.arrival : nullptr;
    const bool from_start = number <= first_ + kNear || arrival.number <= 1;
    const bool by_application = input_.stream.numbering == Numbering::sequence;
    // A feed's heartbeats repeat its last number, and its retransmissions may be packed anew.
    if (by_application && number == top_) return std::nullopt;
    const bool differs = original != nullptr && !same_content(*original, arrival);
    const Duration age = arrival.time - (original != nullptr ? original->time : started_);
    const bool renumbered =
        original != nullptr && from_start && original->ip_id != arrival.ip_id && age >= kMillisecond;
    if (index < examined_up_to_ && !differs) return std::nullopt;
    if (!differs && !renumbered && top_ - number < kLongReplay && (!from_start || age < kQuickestRestart))
      return std::nullopt;
    // A longer second path delivers its last copies after the stream's end.
    if (!differs && last_back_ && number > *last_back_ && number - *last_back_ <= kNear) return std::nullopt;

    const auto replayed = replay_length(index, number);
    if (!replayed) return std::nullopt;
    if (differs) return true;
    const bool again_from_start =
        from_start && age >= kQuickestRestart && (*replayed >= 2 || (age >= kSecond && top_ == first_));
    const bool long_replay =
        *replayed >= kLongReplay && (original == nullptr || age >= kQuickestRestart || from_start);
    const bool before_the_start = original == nullptr && number < first_ - kLongReplay;
    if (renumbered || again_from_start || long_replay || before_the_start) return false;
    return std::nullopt;
  }

  // How many arrivals go over old numbers again; nothing if the old run carries on in between.
  std::optional<int64_t> replay_length(uint64_t index, int64_t number) {
    ArrivalReader ahead = arrivals_;
    int64_t climbed = number;
    int64_t length = 1;
    int64_t widest = 1;
    for (examined_up_to_ = index + 1; examined_up_to_ < size_; ++examined_up_to_) {
      const Arrival arrival = ahead[examined_up_to_];
      if ((arrival.flags & Arrival::kNewRun) != 0) break;
      if (skipped(arrival)) continue;
      const int64_t next = climbed + number_step(climbed, arrival.number, bits_);
      if (next > top_)
        return next - climbed <= widest * std::min(length, kNear) ? std::optional(length) : std::nullopt;
      if (next <= number && climbed > number) break;  // it starts once more
      if (next > climbed) {
        widest = std::max(widest, next - climbed);
        climbed = next;
        ++length;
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
  uint32_t run_ = 0;
  int64_t first_ = 0;
  int64_t top_ = 0;
  Time started_ = 0;
  std::optional<int64_t> last_back_;
  uint64_t examined_up_to_ = 0;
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

uint64_t first_index_from(const MatchInput& input, size_t log, Time time) {
  ArrivalReader arrivals(input.logs.places[log].log);
  uint64_t low = 0;
  for (uint64_t high = input.logs.places[log].log.size(); low < high;) {
    const uint64_t middle = low + (high - low) / 2;
    if (input.clock(log).to_common(arrivals[middle].time) < time) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// What looks like a restart at one place is delayed copies, or numbers that wrapped during its silence, if
// another place saw the sender simply carry on.
bool contradicted(const MatchInput& input, const Restart& restart, const std::vector<Restart>& all) {
  const Clock& own = input.clock(restart.log);
  int saw_nothing = 0;
  bool shared = false;
  for (size_t log = 0; log < input.logs.places.size(); ++log) {
    const PlaceLog& other = input.logs.places[log];
    const Clock& clock = input.clock(log);
    if (log == restart.log || !other.numbered || clock.domain != own.domain) continue;
    const Duration slack = own.uncertainty + clock.uncertainty + kMillisecond;
    const bool agrees = std::any_of(all.begin(), all.end(), [&](const Restart& theirs) {
      return theirs.log == log && theirs.before - slack <= restart.after &&
             restart.before - slack <= theirs.after;
    });
    const uint64_t index = first_index_from(input, log, restart.after);
    shared = shared || agrees;
    if (agrees || index == 0) continue;
    ArrivalReader arrivals(other.log);
    const Arrival last = arrivals[index - 1];
    if (index == other.log.size()) {
      const bool saw_the_end = clock.to_common(last.time) >= restart.before - slack;
      if (restart.proven || !input.place(log).watched.covers({restart.before, restart.after + slack}))
        continue;
      if (input.at_sender(log)) return true;
      saw_nothing += saw_the_end;
      continue;
    }
    const int64_t step = number_step(last.number, arrivals[index].number, input.stream.number_bits);
    const Time time = clock.to_common(last.time);
    if (step > 0 && step <= kNear && time >= restart.before - slack &&
        time < restart.after - 2 * own.uncertainty)
      return true;
  }
  // One other may simply have left the group.
  return saw_nothing >= 2 && !shared && !input.at_sender(restart.log);
}

}  // namespace

std::vector<std::vector<uint64_t>> split_into_runs(const MatchInput& input) {
  const std::vector<PlaceLog>& logs = input.logs.places;
  const std::vector<Restart> found = find_restarts(input);
  std::vector<Restart> restarts;
  std::copy_if(found.begin(), found.end(), std::back_inserter(restarts),
               [&](const Restart& r) { return !contradicted(input, r, found); });
  std::stable_sort(restarts.begin(), restarts.end(),
                   [](const Restart& a, const Restart& b) { return a.after < b.after; });

  // Places that saw one restart were all silent at its moment.
  struct Cut {
    Interval silence;
    std::map<size_t, uint64_t> indexes;
  };
  std::vector<Cut> cuts;
  for (const Restart& restart : restarts) {
    const Duration slack = input.clock(restart.log).uncertainty;
    if (cuts.empty() || cuts.back().indexes.contains(restart.log) ||
        cuts.back().silence.to + slack < restart.before) {
      cuts.push_back({{restart.before, restart.after}, {}});
    }
    cuts.back().silence.from =
        std::min(std::max(cuts.back().silence.from, restart.before), cuts.back().silence.to);
    cuts.back().indexes[restart.log] = restart.index;
  }

  std::vector<std::vector<uint64_t>> starts(logs.size());
  for (size_t log = 0; log < logs.size(); ++log) {
    if (!logs[log].numbered) continue;
    starts[log].push_back(0);
    for (const Cut& cut : cuts) {
      const auto own = cut.indexes.find(log);
      const Duration early =
          std::min((cut.silence.to - cut.silence.from) / 2, kQuickestRestart + input.clock(log).uncertainty);
      const uint64_t index =
          own != cut.indexes.end() ? own->second : first_index_from(input, log, cut.silence.to - early);
      starts[log].push_back(std::max(index, starts[log].back()));
    }
    starts[log].push_back(logs[log].log.size());
  }
  return starts;
}

}  // namespace mcscope::analyzer
