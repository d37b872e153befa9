#include "analyzer/domains/feed/lines.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/core/feed.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// Further apart than this, a stream repeats another; it does not stand in for it.
constexpr Duration kLongestLead = 5 * kSecond;

bool can_be_line(const Stream& stream) {
  return stream.feed && stream.numbering == Numbering::sequence && !stream.runs.empty() &&
         !stream.feed->places.empty();
}

const Feed::AtPlace& best_sampled(const Stream& stream, const Stream& other) {
  const auto rank = [&](const Feed::AtPlace& at) {
    return std::pair(other.feed->at(at.place) != nullptr, at.samples.size());
  };
  return *std::ranges::max_element(stream.feed->places, {}, rank);
}

bool same_message(const Feed::Sample& a, const Feed::Sample& b) {
  return a.content == b.content || (a.message != 0 && a.message == b.message);
}

struct Likeness {
  Lines lines;
  size_t same = 0;
  size_t different = 0;
};

Likeness likeness_of(const Analysis& analysis, StreamId a, StreamId b) {
  const Feed::AtPlace& at_a = best_sampled(analysis.streams[a], analysis.streams[b]);
  const Feed::AtPlace& at_b = best_sampled(analysis.streams[b], analysis.streams[a]);
  Likeness found{{{a, b}}};
  // An alignment through `collect` is too coarse to say which line leads.
  constexpr Duration kCoarse = 10 * kMillisecond;
  const Clock& clock_a = analysis.point_of(at_a.place).clock;
  const Clock& clock_b = analysis.point_of(at_b.place).clock;
  const bool fine = &clock_a == &clock_b || std::max(clock_a.uncertainty, clock_b.uncertainty) < kCoarse;
  found.lines.same_clock = clock_a.domain == clock_b.domain && (fine || analysis.options.same_clock);
  // Short numbers are sampled by content, so two packets with one number say nothing unless they agree.
  const bool by_number = analysis.streams[a].number_bits >= 32;
  std::multimap<uint64_t, const Feed::Sample*> theirs;
  for (const Feed::Sample& sample : at_b.samples) theirs.emplace(sample.number, &sample);
  std::vector<Duration> leads;
  std::set<uint64_t> counted;
  for (const Feed::Sample& sample : at_a.samples) {
    std::optional<Duration> nearest;
    const auto [first, end] = theirs.equal_range(sample.number);
    for (auto other = first; other != end; ++other) {
      const Duration lead = other->second->time - sample.time;
      if (same_message(sample, *other->second) && (!nearest || std::abs(lead) < std::abs(*nearest)))
        nearest = lead;
    }
    if (nearest) leads.push_back(*nearest);
    if (first != end && counted.insert(sample.number).second)
      (nearest ? found.same : found.different) += nearest || by_number;
  }
  if (leads.empty()) return found;
  std::ranges::sort(leads);
  found.lines.lead = leads[leads.size() / 2];
  found.lines.a_first = static_cast<double>(leads.end() - std::ranges::upper_bound(leads, 0)) /
                        static_cast<double>(leads.size());
  return found;
}

bool is_named(const Analysis& analysis, const Stream& stream, const std::string& text) {
  const auto at_point = [&](const Stream::Sighting& seen) {
    return analysis.point_of(seen.place).name == text;
  };
  if (std::ranges::any_of(stream.sightings, at_point)) return true;
  const std::optional<FeedName> name = FeedName::parse(text);
  return name && (name->group.names(stream.group) || name->group.names(stream.mgid, stream.mlid())) &&
         (!name->port || name->port == stream.group_port);
}

// Streams that have a sampled message in common. Comparing every pair would take too long.
std::set<std::pair<StreamId, StreamId>> candidates_of(const Analysis& analysis) {
  constexpr size_t kMostAlike = 4;
  std::vector<std::tuple<uint64_t, uint32_t, StreamId>> marks;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (!can_be_line(stream)) continue;
    for (const Feed::Sample& sample : best_sampled(stream, stream).samples) {
      marks.emplace_back(sample.number, sample.content, id);
      if (sample.message != 0) marks.emplace_back(sample.number, sample.message, id);
    }
  }
  std::ranges::sort(marks);
  marks.erase(std::unique(marks.begin(), marks.end()), marks.end());
  std::set<std::pair<StreamId, StreamId>> pairs;
  for (size_t at = 0; at < marks.size(); ++at) {
    const auto& [number, hash, id] = marks[at];
    for (size_t next = at + 1; next < std::min(marks.size(), at + kMostAlike); ++next) {
      if (std::get<0>(marks[next]) == number && std::get<1>(marks[next]) == hash)
        pairs.emplace(id, std::get<2>(marks[next]));
    }
  }
  return pairs;
}

// What must be added to a number of `own` to give the same message's in `other`. Each was unwrapped alone.
int64_t shift_between(const Stream::Run& own, const Stream::Run& other, Duration lead, uint32_t bits) {
  if (bits > 32) return 0;
  const auto expected = [](const Stream::Run& run, Time time) {
    const double share =
        static_cast<double>(time - run.when.from) / static_cast<double>(run.when.to - run.when.from + 1);
    return static_cast<double>(run.first_number) +
           share * static_cast<double>(run.last_number - run.first_number);
  };
  const Time time = std::max(own.when.from, other.when.from - lead);
  const double range = std::ldexp(1, static_cast<int>(bits));
  const double wraps = std::round((expected(other, time + lead) - expected(own, time)) / range);
  return static_cast<int64_t>(std::clamp(wraps, -1e9, 1e9) * range);
}

// One line as the other sees it.
class OtherLine {
 public:
  OtherLine(const Stream& own, const Stream& other, const std::vector<NumberGap>& gaps, Duration lead)
      : own_(own), other_(other), gaps_(gaps), lead_(lead) {}

  // The run of the other line in which a run of this one lies, and the shift of the numbers.
  std::optional<std::pair<size_t, int64_t>> counterpart(size_t run) const {
    const Interval when{own_.runs[run].when.from + lead_, own_.runs[run].when.to + lead_};
    const auto overlap = [&](const Stream::Run& each) {
      return std::min(each.when.to, when.to) - std::max(each.when.from, when.from);
    };
    auto best = std::ranges::partition_point(
        other_.runs, [&](const Stream::Run& each) { return each.when.to < when.from; });
    if (best == other_.runs.end()) --best;
    for (auto each = best; each != other_.runs.end() && each->when.from <= when.to; ++each) {
      if (overlap(*each) > overlap(*best)) best = each;
    }
    if (overlap(*best) < -kLongestLead) return std::nullopt;
    return std::pair(static_cast<size_t>(best - other_.runs.begin()),
                     shift_between(own_.runs[run], *best, lead_, own_.number_bits));
  }

  // Calls `take(part, carried, lost there too)` for each stretch of the gap.
  template <class Take>
  void divide(const NumberGap& gap, Take take) const {
    const auto found = counterpart(gap.run);
    if (!found) return take(gap, false, false);
    const auto [run, shift] = *found;
    const int64_t lowest = other_.runs[run].first_number - shift;
    const int64_t highest = other_.runs[run].last_number - shift;
    if (gap.folded()) return divide_folded(gap, run, shift, take);
    for (int64_t from = gap.first; from <= gap.last;) {
      int64_t to = from < lowest    ? std::min(gap.last, lowest - 1)
                   : from > highest ? gap.last
                                    : std::min(gap.last, highest);
      bool carried = lowest <= from && from <= highest;
      bool lost = false;
      for (const bool kind : {true, false}) {
        const NumberGap* const next = next_gap(kind, run, from + shift);
        if (next == nullptr || lost) continue;
        const bool inside = next->first - shift <= from;
        to = std::min(to, inside ? next->last - shift : next->first - shift - 1);
        carried = carried && !inside;
        lost = inside && kind;
      }
      take(gap.part(from, to), carried, lost);
      from = to + 1;
    }
  }

 private:
  // The first gap of the run that does not end before `number`.
  const NumberGap* next_gap(bool lost, size_t run, int64_t number) const {
    const auto found = std::ranges::partition_point(gaps_, [&](const NumberGap& each) {
      return std::tuple(!each.lost, each.run, each.last) < std::tuple(!lost, run, number);
    });
    return found != gaps_.end() && found->lost == lost && found->run == run ? &*found : nullptr;
  }

  // Which numbers they were is forgotten, so only what exceeds the other line's losses is sure to have come
  // there.
  template <class Take>
  void divide_folded(const NumberGap& gap, size_t run, int64_t shift, Take take) const {
    uint64_t there = 0;
    for (const NumberGap* next = next_gap(true, run, gap.first + shift);
         next != nullptr && next->first - shift <= gap.last; next = next_gap(true, run, next->last + 1))
      there += next->count;
    NumberGap part = gap;
    if ((part.count = std::min(gap.count, there)) != 0) take(part, false, true);
    if ((part.count = gap.count - part.count) != 0) take(part, true, false);
  }

  const Stream& own_;
  const Stream& other_;
  const std::vector<NumberGap>& gaps_;
  Duration lead_;
};

// A line that falls silent for good has no later number to show its gap.
std::optional<NumberGap> tail_of(const Analysis& analysis, StreamId id, const Stream& other,
                                 const std::vector<NumberGap>& other_gaps, const OtherLine& view,
                                 Duration lead) {
  const Stream& own = analysis.streams[id];
  const auto found = view.counterpart(own.runs.size() - 1);
  const Interval silence{own.feed->last_packet, other.runs.back().when.to - std::max<Duration>(lead, 0)};
  if (!found || own.feed->ended ||
      silence.to - silence.from < std::max(4 * std::abs(lead), 100 * kMillisecond))
    return std::nullopt;
  const auto waits = [&](const Row& row) {
    const Place& place = analysis.places[row.place];
    const auto left = [&](const Membership& membership) {
      return membership.left && membership.when.to < silence.to;
    };
    const auto blind = [&](const BlindInterval& each) { return each.when.overlaps(silence); };
    return row.received != 0 && place.watched.covers(silence) &&
           std::ranges::none_of(row.memberships, left) && std::ranges::none_of(place.blind, blind);
  };
  if (std::ranges::none_of(rows_of(analysis, id), waits)) return std::nullopt;
  const auto [run, shift] = *found;
  NumberGap tail{own.runs.size() - 1, own.runs.back().last_number + 1, other.runs[run].last_number - shift, 0,
                 silence};
  int64_t count = std::max<int64_t>(tail.last - tail.first + 1, 0);
  for (size_t later = run + 1; later < other.runs.size(); ++later)
    count += static_cast<int64_t>(other.runs[later].messages);
  for (const NumberGap& gap : other_gaps) {
    if (gap.lost && std::pair(gap.run, gap.first) >= std::pair(run, tail.first + shift))
      count -= static_cast<int64_t>(gap.count);
  }
  tail.count = count;
  return count > 0 ? std::optional(tail) : std::nullopt;
}

}  // namespace

std::vector<Lines> pair_lines(const Analysis& analysis) {
  const auto comparable = [&](StreamId a, StreamId b) {
    const Stream& first = analysis.streams[a];
    const Stream& second = analysis.streams[b];
    return a != b && can_be_line(first) && can_be_line(second) &&
           first.feed->protocol == second.feed->protocol && first.number_bits == second.number_bits;
  };
  std::vector<Lines> pairs;
  std::vector<bool> paired(analysis.streams.size());
  const auto take_best = [&](std::vector<Likeness> found) {
    std::ranges::stable_sort(found, std::greater{}, &Likeness::same);
    for (const Likeness& each : found) {
      const auto [a, b] = each.lines.streams;
      if (paired[a] || paired[b]) continue;
      paired[a] = paired[b] = true;
      pairs.push_back(each.lines);
    }
  };
  for (const LinePair& given : analysis.options.lines) {
    std::array<std::vector<StreamId>, 2> named;
    for (StreamId id = 0; id < analysis.streams.size(); ++id) {
      if (is_named(analysis, analysis.streams[id], given.a)) named[0].push_back(id);
      if (is_named(analysis, analysis.streams[id], given.b)) named[1].push_back(id);
    }
    if (named[0].empty() || named[1].empty()) {
      throw Error(fmt::format("--lines: no stream goes to a group, or was seen at a point, called '{}'",
                              printable(named[0].empty() ? given.a : given.b)));
    }
    std::vector<Likeness> found;
    for (const StreamId a : named[0]) {
      for (const StreamId b : named[1]) {
        if (comparable(a, b)) found.push_back(likeness_of(analysis, a, b));
      }
    }
    // Where the names leave a choice, only the messages can make it.
    if (found.size() > 1 && std::ranges::any_of(found, &Likeness::same))
      std::erase_if(found, [](const Likeness& each) { return each.same == 0; });
    if (found.empty()) {
      throw Error(
          fmt::format("--lines: '{}' and '{}' are not two streams with the same kind of sequence number; "
                      "name it with --sequence",
                      printable(given.a), printable(given.b)));
    }
    take_best(std::move(found));
  }
  std::vector<Likeness> found;
  for (const auto& [a, b] : candidates_of(analysis)) {
    if (!comparable(a, b)) continue;
    const Likeness each = likeness_of(analysis, a, b);
    // Captures that share no packet cannot be aligned, and may be far apart by their own clocks.
    // One after the other to the same group, they are two runs of a sender.
    const Stream& first = analysis.streams[a];
    const Stream& second = analysis.streams[b];
    const bool together =
        each.lines.lead &&
        (!each.lines.same_clock || (std::abs(*each.lines.lead) < kLongestLead &&
                                    (first.group != second.group || first.when.overlaps(second.when))));
    if (together && each.same >= 3 && each.same >= 9 * each.different) found.push_back(each);
  }
  take_best(std::move(found));
  std::ranges::sort(pairs, {}, &Lines::streams);
  return pairs;
}

LineLosses compare_lines(const Analysis& analysis, const Lines& lines) {
  LineLosses losses;
  const std::array gaps{gaps_of(analysis, lines.streams[0]), gaps_of(analysis, lines.streams[1])};
  for (size_t side = 0; side < 2; ++side) {
    const Stream& other = analysis.streams[lines.streams[1 - side]];
    const Duration lead = (side == 0 ? 1 : -1) * lines.lead.value_or(0);
    const OtherLine view(analysis.streams[lines.streams[side]], other, gaps[1 - side], lead);
    for (const NumberGap& gap : gaps[side]) {
      if (!gap.lost) continue;
      view.divide(gap, [&](const NumberGap& part, bool carried, bool lost_there) {
        if (lost_there && side == 1) return;
        if (lost_there) losses.both += part.count;
        (carried ? losses.spared : losses.lost)[side].push_back(part);
      });
    }
    for (const NumberGap& gap : final_line_losses(analysis, lines.streams[side]))
      losses.spared[side].push_back(gap);
    std::ranges::stable_sort(losses.spared[side], {}, &NumberGap::index);
    losses.tail[side] = tail_of(analysis, lines.streams[side], other, gaps[1 - side], view, lead);
  }
  return losses;
}

}  // namespace mcscope::analyzer
