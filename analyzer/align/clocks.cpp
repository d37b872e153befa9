#include "analyzer/align/clocks.hpp"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "analyzer/align/clock_fit.hpp"
#include "analyzer/align/collected_clocks.hpp"
#include "analyzer/align/elided_pairs.hpp"
#include "analyzer/align/log_search.hpp"
#include "analyzer/align/offloads.hpp"

namespace mcscope::analyzer {
namespace {

struct Sighting : Arrival {
  bool again = false;  // it came again, later than a mere copy would
};
// The sightings of each message identity at one point. Several mean a restart, a wrap or a heartbeat.
using Sightings = absl::flat_hash_map<uint64_t, absl::InlinedVector<Sighting, 1>>;

using SameMessage = bool (*)(const Arrival&, const Arrival&);

constexpr size_t kMostSightings = 64;

void add_sighting(Sightings& sightings, uint64_t id, const Arrival& arrival, bool skip_copies = true) {
  auto& list = sightings[id];
  const bool copy = skip_copies && !list.empty() && arrival.time - list.back().time < 10 * kMillisecond &&
                    same_content(list.back(), arrival);
  if (!copy && list.size() < kMostSightings) list.push_back({arrival});
  if (copy && arrival.time - list.back().time > 100 * kMicrosecond) list.back().again = true;
}

// The pairs of messages that each side saw once; or, where messages repeat, those that agree on an offset.
std::vector<ClockPair> pair_up(const Sightings& own, const Sightings& aligned, Duration tolerance,
                               std::optional<Duration> hint = {}, SameMessage alike = same_content) {
  size_t repeated = 0;
  std::vector<ClockPair> unique;
  std::vector<ClockPair> possible;
  std::vector<ClockPair> again_at_both;
  for (const auto& [id, mine] : own) {
    const auto found = aligned.find(id);
    if (found == aligned.end()) continue;
    const size_t before = possible.size();
    for (const Arrival& here : mine) {
      for (const Arrival& there : found->second) {
        if (alike(here, there)) possible.push_back({here.time, there.time - here.time});
      }
    }
    if (possible.size() == before + 1) {
      unique.push_back(possible.back());
      if (mine[0].again && found->second[0].again) again_at_both.push_back(possible.back());
    }
    repeated += possible.size() > before + 1;
  }
  // After a quick restart, a message that one side saw only once may be of either run.
  if (again_at_both.size() >= 3 && again_at_both.size() * 4 >= unique.size())
    unique = std::move(again_at_both);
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
    std::ranges::copy_if(possible, std::back_inserter(near), [&](const ClockPair& pair) {
      return std::abs(pair.local + pair.offset - clock.to_common(pair.local)) <= tolerance;
    });
    if (near.size() <= agreeing.size()) break;
    agreeing = std::move(near);
  }
  // The level that most pairs agree on may be a queue's. If unique ones make it, the others are right too.
  std::sort(unique.begin(), unique.end(), by_time);
  const auto is_unique = [&](const ClockPair& pair) {
    return std::ranges::binary_search(unique, pair, by_time);
  };
  const auto shared = static_cast<size_t>(std::ranges::count_if(agreeing, is_unique));
  return shared >= 3 && shared * 2 >= agreeing.size() ? unique : agreeing;
}

// Offloads change a datagram's length and leave its checksum undone, but keep its start.
std::vector<ClockPair> pair_by_start(const ArrivalLog& mine, const ArrivalLog& theirs, const Clock& clock) {
  constexpr uint64_t kProbes = 256;
  ArrivalReader own(mine);
  ArrivalReader other(theirs);
  Sightings probes;
  for (uint64_t i = 0; i < mine.size(); i += i < kProbes ? 1 : 1 + mine.size() / kProbes)
    add_sighting(probes, own[i].head, own[i]);
  Sightings found;
  for (uint64_t i = 0; i < theirs.size(); ++i) {
    Arrival arrival = other[i];
    if (!probes.contains(arrival.head)) continue;
    arrival.time = clock.to_common(arrival.time);
    add_sighting(found, arrival.head, arrival);
  }
  std::vector<ClockPair> pairs = pair_up(probes, found, kMillisecond, {}, same_start);
  // Heads are short, and agree by chance in long logs.
  const size_t least = 3 + std::min<size_t>(theirs.size() / 8192, 16);
  return largest_agreement(pairs, 10 * kMillisecond).size() >= least ? pairs : std::vector<ClockPair>{};
}

// Where numbers come again, only the content of an elided log's anchors tells which are the same.
std::vector<ClockPair> pair_by_anchors(const ArrivalLog& mine, const ArrivalLog& theirs, const Clock& clock) {
  const auto sightings_in = [](const ArrivalLog& log, const Clock& own, const Sightings* only) {
    Sightings sightings;
    ArrivalReader arrivals(log);
    for (uint64_t index = 0; (index = arrivals.past_ranges(index)) < log.size(); ++index) {
      Arrival arrival = arrivals[index];
      if (arrival.is_elided() || arrival.continues_packet() ||
          (only != nullptr && !only->contains(arrival.number)))
        continue;
      arrival.time = own.to_common(arrival.time);
      add_sighting(sightings, arrival.number, arrival);
    }
    return sightings;
  };
  if (mine.number_bits == 0 || theirs.number_bits == 0) return {};
  if (mine.detail.elided) {
    const Sightings own = sightings_in(mine, {}, nullptr);
    return pair_up(own, sightings_in(theirs, clock, &own), kMillisecond);
  }
  const Sightings other = sightings_in(theirs, clock, nullptr);
  return pair_up(sightings_in(mine, {}, &other), other, kMillisecond);
}

class Aligner {
 public:
  Aligner(Analysis& analysis, const Alignment& alignment)
      : analysis_(analysis), states_(analysis.points.size()), links_(alignment.streams.size()) {
    for (size_t stream = 0; stream < alignment.streams.size(); ++stream) {
      for (const PlaceLog& entry : alignment.streams[stream].places) {
        const PointId point = analysis.places[entry.place].point;
        states_[point].arrivals += entry.log.size();
        states_[point].logs.push_back({stream, &entry, &alignment.streams[stream].key});
        add_link(stream, point);
      }
    }
    absl::flat_hash_map<uint64_t, size_t> by_control;
    std::map<std::string, size_t> by_boot;
    const auto share = [&](auto& known, const auto& key, PointId point) {
      const auto [found, is_new] = known.try_emplace(key, links_.size());
      if (is_new) links_.emplace_back();
      add_link(found->second, point);
    };
    for (const auto& [digest, point] : alignment.digests) {
      states_[point].digests.push_back(digest);
      for (const auto& sample : digest->control_samples.samples()) share(by_control, sample.id, point);
      if (digest->start && !digest->start->boot_id.empty()) share(by_boot, digest->start->boot_id, point);
    }
  }

  void run(std::optional<PointId> first) {
    order_.resize(states_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater{}, [&](PointId point) { return states_[point].arrivals; });
    std::stable_partition(order_.begin(), order_.end(), [&](PointId point) { return point == first; });
    for (size_t rank = 0; rank < order_.size(); ++rank) {
      states_[order_[rank]].rank = rank;
      if (analysis_.options.same_clock) untried_.back().insert(rank);
    }
    for (const PointId reference : order_) {
      if (states_[reference].aligned) continue;
      data_.clear();
      control_.clear();
      boots_.clear();
      reference_ = reference;
      accept(reference, {});
      grow_domain();
      ++domain_;
    }
  }

 private:
  static constexpr size_t kWays = 4;

  // Something that points share, and may be aligned by: a stream, a join or a kernel.
  struct Link {
    std::vector<PointId> waiting;
    bool touched = false;  // by a point that was aligned since `waiting` were last tried
    // Of a stream: the logs that are aligned in `domain`.
    uint32_t domain = 0;
    std::vector<const PlaceLog*> aligned;
  };
  struct OwnLog {
    size_t link;
    const PlaceLog* entry;
    const StreamKey* key;
  };
  struct State {
    std::vector<const Digest*> digests;
    std::vector<OwnLog> logs;
    std::vector<size_t> links;
    uint64_t arrivals = 0;
    size_t rank = 0;
    bool aligned = false;
  };

  void add_link(size_t link, PointId point) {
    std::vector<PointId>& waiting = links_[link].waiting;
    if (!waiting.empty() && waiting.back() == point) return;
    waiting.push_back(point);
    states_[point].links.push_back(link);
  }

  // Each way is tried only for the points that the better ones leave, and that share something with a point
  // that was aligned since their last try.
  void grow_domain() {
    using Way = std::optional<Clock> (Aligner::*)(PointId) const;
    constexpr std::array<Way, kWays> kByPreference = {&Aligner::by_samples, &Aligner::by_search,
                                                      &Aligner::by_control, &Aligner::by_declaration};
    for (size_t way = 0; way < kWays;) {
      for (const size_t index : std::exchange(touched_, {})) {
        Link& link = links_[index];
        link.touched = false;
        std::erase_if(link.waiting, [&](PointId point) { return states_[point].aligned; });
        for (const PointId point : link.waiting) {
          for (std::set<size_t>& ranks : untried_) ranks.insert(states_[point].rank);
        }
      }
      bool grew = false;
      for (const size_t rank : std::exchange(untried_[way], {})) {
        const PointId point = order_[rank];
        const auto clock = states_[point].aligned ? std::nullopt : (this->*kByPreference[way])(point);
        if (clock) accept(point, *clock);
        grew = grew || clock;
      }
      way = grew ? 0 : way + 1;
    }
  }

  bool sends(PointId point) const {
    return std::ranges::any_of(states_[point].logs, [&](const OwnLog& own) { return sends(point, own); });
  }
  bool sends(PointId point, const OwnLog& own) const {
    return analysis_.points[point].owns(own.key->source) ||
           analysis_.places[own.entry->place].kind == PlaceKind::sending;
  }

  // Against the reference point, whose samples the others' only fill in.
  Queued queued_side(PointId point) const {
    const bool own = sends(point);
    return own == reference_sends_ ? Queued::either : own ? Queued::other : Queued::own;
  }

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
    State& state = states_[point];
    clock.domain = domain_;
    state.aligned = true;
    if (point == reference_) reference_sends_ = sends(point);
    if (states_.size() > 1) {
      data_.merge(samples_of(point, &Digest::data_samples, clock, &data_));
      control_.merge(samples_of(point, &Digest::control_samples, clock, &control_));
    }
    analysis_.points[point].clock = std::move(clock);
    for (const OwnLog& own : state.logs) {
      Link& link = links_[own.link];
      if (std::exchange(link.domain, domain_) != domain_) link.aligned.clear();
      link.aligned.push_back(own.entry);
    }
    for (const size_t link : state.links) {
      if (!std::exchange(links_[link].touched, true)) touched_.push_back(link);
    }
    for (const Digest* digest : state.digests) {
      if (digest->start && !digest->start->boot_id.empty()) boots_.try_emplace(digest->start->boot_id, point);
    }
  }

  // A few of a stream's aligned logs: the busiest points', and the latest, which reach furthest from them.
  std::vector<const PlaceLog*> partners(const OwnLog& own) const {
    constexpr ptrdiff_t kAtEachEnd = 3;
    const Link& link = links_[own.link];
    if (link.domain != domain_) return {};
    if (std::ssize(link.aligned) <= 2 * kAtEachEnd) return link.aligned;
    std::vector<const PlaceLog*> chosen(link.aligned.begin(), link.aligned.begin() + kAtEachEnd);
    chosen.insert(chosen.end(), link.aligned.end() - kAtEachEnd, link.aligned.end());
    return chosen;
  }

  std::optional<Clock> by_samples(PointId point) const {
    const Sightings own = samples_of(point, &Digest::data_samples);
    // Identical payloads without numbers make one identity, whose copies were merged; the search pairs those.
    if (std::ranges::count_if(own, [&](const auto& entry) { return data_.contains(entry.first); }) < 3)
      return std::nullopt;
    const auto pairs = pair_up(own, data_, kMillisecond, offset_by_control(point));
    const auto is_joined = [&](const OwnLog& log) {
      return log.key->kind == StreamKey::Kind::udp &&
             std::ranges::any_of(partners(log), [&](const PlaceLog* other) {
               return may_be_joined(log.entry->log, other->log);
             });
    };
    // The few datagrams that both show whole may be only copies, which came late and alone.
    constexpr size_t kFew = 16;
    if (pairs.size() < kFew && std::ranges::any_of(states_[point].logs, is_joined)) return std::nullopt;
    if (pairs.size() < 3) return std::nullopt;
    // Anchors are too far apart for a short overlap, or to tell when a clock was set.
    const auto is_elided = [&](const OwnLog& log) {
      return log.entry->log.detail.elided || std::ranges::any_of(partners(log), [](const PlaceLog* other) {
               return other->log.detail.elided;
             });
    };
    const auto [least, most] = std::ranges::minmax(pairs, {}, &ClockPair::offset);
    if ((pairs.size() < kFew || most.offset - least.offset > 100 * kMillisecond) &&
        std::ranges::any_of(states_[point].logs, is_elided))
      return std::nullopt;
    return fit_clock(pairs, queued_side(point));
  }

  // Looks for some of the point's messages in the others' whole logs. This finds what sampling cannot: a
  // short overlap, or copies of which one has no PSN or a shorter snap length.
  std::optional<Clock> by_search(PointId point) const {
    constexpr size_t kEnough = 256;
    std::vector<ClockPair> pairs;
    std::vector<ClockPair> guesses;
    bool any_blurred = false;
    Duration error = 0;
    for (const OwnLog& own : states_[point].logs) {
      const PlaceLog* mine = own.entry;
      for (const PlaceLog* partner : partners(own)) {
        if (pairs.size() >= kEnough) break;
        const PlaceLog& theirs = *partner;
        const PointId other = analysis_.places[theirs.place].point;
        const bool numbered = mine->log.number_bits != 0 && theirs.log.number_bits != 0;
        const bool distinct = numbered || mine->log.repeats * 2 < mine->log.size();
        const Clock& clock = analysis_.points[other].clock;
        if (mine->log.detail.elided || theirs.log.detail.elided) {
          std::vector<ClockPair> found = pair_by_numbers(mine->log, theirs.log, clock);
          if (found.empty()) {
            found = pair_by_anchors(mine->log, theirs.log, clock);
          } else {
            error = std::max(error, mine->log.detail.time_error + theirs.log.detail.time_error);
          }
          std::ranges::copy(found, std::back_inserter(pairs));
          continue;
        }
        auto found = search(mine->log, theirs.log, numbered, clock);
        if (own.key->kind == StreamKey::Kind::udp &&
            (found.empty() || may_be_joined(mine->log, theirs.log))) {
          auto by_start = pair_by_start(mine->log, theirs.log, clock);
          // Where all start alike, these are only guesses by rhythm.
          if (found.empty() ||
              (by_start.size() > 2 * found.size() && mostly_differ(mine->log, &Arrival::head)))
            found = std::move(by_start);
        }
        // A program's polls blur the rhythm; there, equally many identical messages pair in order.
        const bool blurred = !distinct && (analysis_.places[mine->place].kind != PlaceKind::wire ||
                                           analysis_.places[theirs.place].kind != PlaceKind::wire);
        if (blurred && !found.empty() && mine->log.size() == theirs.log.size())
          found = pair_in_order(mine->log, theirs.log, clock);
        any_blurred = any_blurred || blurred;
        std::ranges::copy(found, std::back_inserter(distinct ? pairs : guesses));
      }
    }
    if (!pairs.empty()) {
      Clock clock = fit_clock(std::move(pairs), queued_side(point));
      clock.uncertainty = std::max(clock.uncertainty, error);
      return clock;
    }
    // Identical messages pair by their rhythm alone, which is weaker than a shared join or a shared clock.
    if (guesses.empty()) return std::nullopt;
    const Time middle = guesses[guesses.size() / 2].local;
    Clock clock = fit_clock(std::move(guesses));
    if (any_blurred) clock.uncertainty = std::max(clock.uncertainty, 100 * kMillisecond);
    std::optional<Clock> known = by_declaration(point);
    if (!known) known = by_control(point);
    // It may still refine them.
    const bool refines = known && clock.uncertainty * 16 < known->uncertainty &&
                         std::abs(clock.to_common(middle) - known->to_common(middle)) < known->uncertainty;
    return known && !refines ? known : clock;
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
    const uint8_t cut = std::min(mine.least_cut, theirs.least_cut);
    const bool bodies = std::max(mine.most_held, theirs.most_held) <= cut;
    const bool sums = mine.summed == mine.size() && theirs.summed == theirs.size();
    const auto identity = [&](const Arrival& arrival) {
      const uint32_t start = bodies ? arrival.body : cut >= wire::Fingerprint::kHeadBytes ? arrival.head : 0;
      return numbered ? mix(arrival.length, arrival.number)
                      : mix(uint64_t{start} << 16 | arrival.length, sums ? arrival.sum() : 0);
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
    // In a quick stream of identical messages, only a finer measure tells one from the next.
    const Duration spacing = (mine.when.to - mine.when.from) / static_cast<Duration>(mine.size());
    if (probes.size() == 1 && spacing < 8 * kMillisecond) {
      std::vector<ClockPair> in_rhythm = pair_up(probes, found, spacing / 16 + kMicrosecond);
      if (in_rhythm.size() * 3 >= probes.begin()->second.size() * 2) return in_rhythm;
    }
    std::vector<ClockPair> pairs = pair_up(probes, found, kMillisecond);
    // Heads and sums have 16 bits, so a few agree by chance in captures that share nothing.
    constexpr size_t kBeyondChance = 4;
    const bool short_digests = !numbered && !bodies && probes.size() * theirs.size() > 512;
    return short_digests && pairs.size() < kBeyondChance ? std::vector<ClockPair>{} : pairs;
  }

  // Hosts repeat the same report for as long as they run, so one alone proves nothing unless the clocks agree
  // anyway.
  std::optional<Clock> by_control(PointId point) const {
    const Sightings own = samples_of(point, &Digest::control_samples);
    std::vector<ClockPair> pairs = pair_up(own, control_, 10 * kMillisecond);
    if (pairs.empty()) return std::nullopt;
    const bool mads = std::ranges::any_of(own, [](const auto& entry) { return entry.second[0].flags != 0; });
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
    for (const Digest* digest : states_[point].digests) {
      const auto other = digest->start ? boots_.find(digest->start->boot_id) : boots_.end();
      if (other != boots_.end()) return analysis_.points[other->second].clock;
    }
    if (!analysis_.options.same_clock) return std::nullopt;
    return Clock{.uncertainty = 10 * kMillisecond};
  }

  Analysis& analysis_;
  std::vector<State> states_;
  std::vector<Link> links_;  // the streams' come first
  std::vector<size_t> touched_;
  std::vector<PointId> order_;                   // the busiest first
  std::array<std::set<size_t>, kWays> untried_;  // by way: indexes into order_
  uint32_t domain_ = 0;
  // Of the domain: its first point, its kernels, and its points' samples on the common clock.
  PointId reference_ = 0;
  bool reference_sends_ = false;
  std::map<std::string, PointId> boots_;
  Sightings data_;
  Sightings control_;
};

}  // namespace

void align_clocks(Analysis& analysis, const Alignment& alignment, std::optional<PointId> reference) {
  Aligner(analysis, alignment).run(reference);
  align_by_collector(analysis, alignment);
}

}  // namespace mcscope::analyzer
