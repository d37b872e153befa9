#include "analyzer/align/clocks.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

#include "analyzer/align/clock_fit.hpp"

namespace mcscope::analyzer {
namespace {

// The sightings of each message identity at one point. Several mean a restart, a wrap or a heartbeat.
using Sightings = absl::flat_hash_map<uint64_t, std::vector<Arrival>>;

constexpr size_t kMostSightings = 64;

void add_sighting(Sightings& sightings, uint64_t id, const Arrival& arrival, bool skip_copies = true) {
  std::vector<Arrival>& list = sightings[id];
  const bool copy = skip_copies && !list.empty() && arrival.time - list.back().time < 10 * kMillisecond &&
                    same_content(list.back(), arrival);
  if (!copy && list.size() < kMostSightings) list.push_back(arrival);
}

// The pairs of messages that each side saw once; or, where messages repeat, those that agree on an offset.
std::vector<ClockPair> pair_up(const Sightings& own, const Sightings& aligned, Duration tolerance,
                               std::optional<Duration> hint = {}) {
  size_t repeated = 0;
  std::vector<ClockPair> unique;
  std::vector<ClockPair> possible;
  for (const auto& [id, mine] : own) {
    const auto found = aligned.find(id);
    if (found == aligned.end()) continue;
    const size_t before = possible.size();
    for (const Arrival& here : mine) {
      for (const Arrival& there : found->second) {
        if (same_content(here, there)) possible.push_back({here.time, there.time - here.time});
      }
    }
    if (possible.size() == before + 1) unique.push_back(possible.back());
    repeated += possible.size() > before + 1;
  }
  const auto by_time = [](const ClockPair& a, const ClockPair& b) {
    return std::tie(a.local, a.offset) < std::tie(b.local, b.offset);
  };
  // Where messages repeat, one that seems unique may be a pair of two that each side lacks.
  // A few kinds of heartbeat do not put the other messages in doubt.
  const bool repeating = repeated * 10 > unique.size() && (repeated > 4 || unique.size() < 2);
  std::vector<ClockPair>& chosen = repeating ? possible : unique;
  std::sort(chosen.begin(), chosen.end(), by_time);  // a hash table's order differs from run to run
  if (!repeating) return unique;
  // Drift lets only a stretch agree on one offset; the line through that stretch then finds the rest.
  std::vector<ClockPair> agreeing = largest_agreement(possible, tolerance, hint);
  for (int round = 0; round < 3; ++round) {
    const Clock clock = fit_clock(agreeing);
    std::vector<ClockPair> near;
    std::copy_if(possible.begin(), possible.end(), std::back_inserter(near), [&](const ClockPair& pair) {
      return std::abs(pair.local + pair.offset - clock.to_common(pair.local)) <= tolerance;
    });
    if (near.size() <= agreeing.size()) break;
    agreeing = std::move(near);
  }
  return agreeing;
}

class Aligner {
 public:
  Aligner(Analysis& analysis, const Alignment& alignment)
      : analysis_(analysis), states_(analysis.points.size()) {
    for (const auto& [digest, point] : alignment.digests) states_[point].digests.push_back(digest);
    for (const StreamLogs& stream : alignment.streams) {
      for (const PlaceLog& entry : stream.places) {
        State& state = states_[analysis.places[entry.place].point];
        state.arrivals += entry.log.size();
        state.logs.emplace_back(&stream, &entry);
      }
    }
  }

  void run() {
    std::vector<PointId> order(states_.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](PointId a, PointId b) { return states_[a].arrivals > states_[b].arrivals; });
    for (const PointId reference : order) {
      if (states_[reference].aligned) continue;
      data_.clear();
      control_.clear();
      members_.clear();
      if (order.size() > 1) accept(reference, {});
      // Each way is tried only for the points that the better ones leave.
      using Way = std::optional<Clock> (Aligner::*)(PointId) const;
      constexpr std::array<Way, 4> kWays = {&Aligner::by_samples, &Aligner::by_search, &Aligner::by_control,
                                            &Aligner::by_declaration};
      for (size_t way = 0; way < kWays.size() && order.size() > 1;) {
        const size_t before = members_.size();
        for (const PointId point : order) {
          if (states_[point].aligned) continue;
          if (const auto clock = (this->*kWays[way])(point)) accept(point, *clock);
        }
        way = members_.size() > before ? 0 : way + 1;
      }
      ++domain_;
    }
  }

 private:
  struct State {
    std::vector<const Digest*> digests;
    std::vector<std::pair<const StreamLogs*, const PlaceLog*>> logs;
    uint64_t arrivals = 0;
    bool aligned = false;
  };

  Sightings samples_of(PointId point, ClockSampler Digest::*sampler, const Clock& clock = {},
                       const Sightings* except = nullptr) const {
    Sightings sightings;
    for (const Digest* digest : states_[point].digests) {
      for (auto [id, arrival] : (digest->*sampler).samples()) {
        if (except != nullptr && except->contains(id)) continue;
        arrival.time = clock.to_common(arrival.time);
        add_sighting(sightings, id, arrival);
      }
    }
    return sightings;
  }

  void accept(PointId point, Clock clock) {
    clock.domain = domain_;
    data_.merge(samples_of(point, &Digest::data_samples, clock, &data_));
    control_.merge(samples_of(point, &Digest::control_samples, clock, &control_));
    analysis_.points[point].clock = std::move(clock);
    states_[point].aligned = true;
    members_.push_back(point);
  }

  std::optional<Clock> by_samples(PointId point) const {
    const Sightings own = samples_of(point, &Digest::data_samples);
    // Identical payloads without numbers make one identity, whose copies were merged; the search pairs those.
    if (own.size() < 3) return std::nullopt;
    const auto pairs = pair_up(own, data_, kMillisecond, offset_by_control(point));
    return pairs.size() < 3 ? std::nullopt : std::optional(fit_clock(pairs));
  }

  // Looks for some of the point's messages in the others' whole logs. This finds what sampling cannot: a
  // short overlap, or copies of which one has no PSN or a shorter snap length.
  std::optional<Clock> by_search(PointId point) const {
    constexpr size_t kEnough = 256;
    std::vector<ClockPair> pairs;
    std::vector<ClockPair> guesses;
    bool any_blurred = false;
    for (const auto& [stream, mine] : states_[point].logs) {
      for (const PlaceLog& theirs : stream->places) {
        const PointId other = analysis_.places[theirs.place].point;
        if (pairs.size() >= kEnough || !states_[other].aligned ||
            analysis_.points[other].clock.domain != domain_)
          continue;
        const bool numbered = mine->log.number_bits != 0 && theirs.log.number_bits != 0;
        const bool distinct = numbered || mine->log.repeats * 2 < mine->log.size();
        const Clock& clock = analysis_.points[other].clock;
        auto found = search(mine->log, theirs.log, numbered, clock);
        // A program's polls blur the rhythm; there, equally many identical messages pair in order.
        const bool blurred = !distinct && (analysis_.places[mine->place].kind != PlaceKind::wire ||
                                           analysis_.places[theirs.place].kind != PlaceKind::wire);
        if (blurred && !found.empty() && mine->log.size() == theirs.log.size())
          found = pair_in_order(mine->log, theirs.log, clock);
        any_blurred = any_blurred || blurred;
        std::vector<ClockPair>& into = distinct ? pairs : guesses;
        into.insert(into.end(), found.begin(), found.end());
      }
    }
    if (!pairs.empty()) return fit_clock(std::move(pairs));
    // Identical messages pair by their rhythm alone, which is weaker than a shared join or a shared clock.
    if (guesses.empty()) return std::nullopt;
    if (auto clock = by_declaration(point)) return clock;
    if (auto clock = by_control(point)) return clock;
    Clock clock = fit_clock(std::move(guesses));
    if (any_blurred) clock.uncertainty = std::max(clock.uncertainty, 100 * kMillisecond);
    return clock;
  }

  static std::vector<ClockPair> pair_in_order(const ArrivalLog& mine, const ArrivalLog& theirs,
                                              const Clock& clock) {
    ArrivalReader own(mine);
    ArrivalReader other(theirs);
    std::vector<ClockPair> pairs;
    for (uint64_t i = 0; i < mine.size(); i += 1 + mine.size() / 256)
      pairs.push_back({own[i].time, clock.to_common(other[i].time) - own[i].time});
    return pairs;
  }

  static std::vector<ClockPair> search(const ArrivalLog& mine, const ArrivalLog& theirs, bool numbered,
                                       const Clock& clock) {
    constexpr uint64_t kAtEachEnd = 64;
    ArrivalReader own(mine);
    ArrivalReader other(theirs);
    const auto whole = [](const Arrival& arrival) {
      return arrival.held >= std::min<size_t>(arrival.length, wire::Fingerprint::kBodyBytes);
    };
    const bool equally_held = own[0].held == other[0].held || (whole(own[0]) && whole(other[0]));
    const bool heads = std::min(own[0].held, other[0].held) >= wire::Fingerprint::kHeadBytes;
    const auto identity = [&](const Arrival& arrival) {
      return mix(arrival.length, numbered       ? arrival.number
                                 : equally_held ? arrival.body
                                 : heads        ? arrival.head
                                                : 0);
    };
    Sightings probes;
    for (uint64_t i = 0; i < mine.size();) {
      add_sighting(probes, identity(own[i]), own[i], numbered);
      const bool at_an_end = i < kAtEachEnd || i + kAtEachEnd >= mine.size();
      i = at_an_end ? i + 1 : std::min(i + 1 + mine.size() / 128, mine.size() - kAtEachEnd);
    }
    Sightings found;
    for (uint64_t i = 0; i < theirs.size(); ++i) {
      Arrival arrival = other[i];
      if (!probes.contains(identity(arrival))) continue;
      arrival.time = clock.to_common(arrival.time);
      add_sighting(found, identity(arrival), arrival, numbered);
    }
    return pair_up(probes, found, kMillisecond);
  }

  // Hosts repeat the same report for as long as they run, so one alone proves nothing unless the clocks agree
  // anyway.
  std::optional<Clock> by_control(PointId point) const {
    const Sightings own = samples_of(point, &Digest::control_samples);
    std::vector<ClockPair> pairs = pair_up(own, control_, 10 * kMillisecond);
    if (pairs.empty()) return std::nullopt;
    const bool mads =
        std::any_of(own.begin(), own.end(), [](const auto& entry) { return entry.second[0].flags != 0; });
    if (!mads) pairs = largest_agreement(std::move(pairs), 50 * kMillisecond);
    if (!mads && pairs.size() < 2 && std::abs(pairs[0].offset) > 2 * kSecond) return std::nullopt;
    return fit_clock(std::move(pairs));
  }

  std::optional<Duration> offset_by_control(PointId point) const {
    const auto clock = by_control(point);
    return clock ? std::optional(clock->knots[0].offset) : std::nullopt;
  }

  // Recordings made under one running kernel read one clock.
  std::optional<Clock> by_declaration(PointId point) const {
    for (const PointId other : members_) {
      for (const Digest* theirs : states_[other].digests) {
        for (const Digest* mine : states_[point].digests) {
          if (mine->start && theirs->start && !mine->start->boot_id.empty() &&
              mine->start->boot_id == theirs->start->boot_id) {
            return analysis_.points[other].clock;
          }
        }
      }
    }
    if (!analysis_.options.same_clock) return std::nullopt;
    return Clock{.uncertainty = 10 * kMillisecond};
  }

  Analysis& analysis_;
  std::vector<State> states_;
  uint32_t domain_ = 0;
  std::vector<PointId> members_;  // of the domain
  Sightings data_;                // their samples, on the common clock
  Sightings control_;
};

}  // namespace

void align_clocks(Analysis& analysis, const Alignment& alignment) { Aligner(analysis, alignment).run(); }

}  // namespace mcscope::analyzer
