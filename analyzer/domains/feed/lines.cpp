#include "analyzer/domains/feed/lines.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/domains/feed/samples.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

bool can_be_line(const Stream& stream) {
  return stream.feed && stream.numbering == Numbering::sequence && !stream.runs.empty() &&
         !stream.feed->places.empty();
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
int64_t shift_between(const LineRun& own, const LineRun& other, Duration lead, uint32_t bits) {
  if (bits > 32) return 0;
  const auto expected = [](const LineRun& run, Time time) {
    const double share =
        static_cast<double>(time - run.when.from) / static_cast<double>(run.when.to - run.when.from + 1);
    return static_cast<double>(run.first) + share * static_cast<double>(run.last - run.first);
  };
  const Time time = std::max(own.when.from, other.when.from - lead);
  const double range = std::ldexp(1, static_cast<int>(bits));
  const double wraps = std::round((expected(other, time + lead) - expected(own, time)) / range);
  return static_cast<int64_t>(std::clamp(wraps, -1e9, 1e9) * range);
}

// One line as the other sees it.
class OtherLine {
 public:
  OtherLine(const Analysis& analysis, const Line& own, const Line& other, Duration lead)
      : analysis_(analysis), own_(own), other_(other), lead_(lead) {}

  std::vector<std::pair<NumberGap, Fate>> fates_of(size_t run, const NumberGap& gap) const {
    const auto found = counterpart(run);
    if (!found) return {{gap, Fate::outside}};
    return divide(gap, other_.runs[found->first], found->second);
  }

  std::optional<Absence> early_end() const {
    const StreamId id = own_.runs.back().senders.back();
    Interval silence{kAlways, other_.runs.back().when.to - std::max<Duration>(lead_, 0)};
    for (const StreamId each : own_.streams)
      silence.from = std::max(silence.from, analysis_.streams[each].feed->last_packet);
    if (analysis_.streams[id].feed->ended || !is_telling(silence) || !heard(own_.runs.back(), silence))
      return std::nullopt;
    return absence({Absence::Kind::early_end, id, silence}, end_of(own_.runs.size() - 1),
                   {other_.runs.size(), 0});
  }

  std::optional<Absence> before_run(size_t run) const {
    const StreamId id = own_.runs[run - 1].senders.back();
    const Interval silence{own_.runs[run - 1].when.to, own_.runs[run].when.from};
    // The runs of a loop may be too short to tell which belong together.
    if (silence.to < std::max(silence.from, analysis_.window.from) || !heard(own_.runs[run - 1], silence) ||
        (analysis_.streams[id].feed->loops && !is_telling(silence)))
      return std::nullopt;
    return absence({Absence::Kind::between_runs, id, silence}, end_of(run - 1), start_of(run));
  }

  // At the places that are known to have wanted the line, or else at those of which nothing is known.
  std::optional<Absence> late_start(bool wanted) const {
    constexpr Duration kSlowestJoin = 5 * kSecond;
    const StreamId id = own_.streams[0];
    // A watch forgets the runs of earlier periods.
    if (own_.runs[0].when.from < analysis_.window.from) return std::nullopt;
    const Time start = std::min(own_.runs[0].when.from, analysis_.streams[id].when.from);
    const Time other_start = other_.runs[0].when.from - lead_;
    Time since = start;
    for (const Row& row : rows_of(analysis_, id)) {
      Time from = wanted || !row.memberships.empty() ? start : kAlways;
      bool just_joined = false;
      for (const Membership& each : row.memberships) {
        if (wanted && each.when.contains(start)) from = std::min(from, each.when.from);
        just_joined |= each.joined && each.when.contains(start) && start - each.when.from <= kSlowestJoin;
      }
      const Place& place = analysis_.places[row.place];
      for (const Interval& on : place.watched) {
        const Interval silence{std::max({from, on.from, other_start}), start};
        if (on.contains(start) && row.received != 0 && !just_joined && is_telling(silence) &&
            !place.was_blind(silence) && (wanted || start - silence.from > kSlowestJoin))
          since = std::min(since, silence.from);
      }
    }
    if (since == start) return std::nullopt;
    const bool cut = since > other_start;
    return absence({Absence::Kind::late_start, id, {since, start}, 0, cut},
                   cut ? first_sampled(since + lead_) : Position{0, other_.runs[0].first}, start_of(0));
  }

 private:
  using Position = std::pair<size_t, int64_t>;  // a run of the other line, and a number in it

  size_t first_run_until(Time time) const {
    return std::ranges::partition_point(other_.runs,
                                        [&](const LineRun& each) { return each.when.to < time; }) -
           other_.runs.begin();
  }

  // The run of the other line in which a run of this one lies, and the shift of the numbers.
  std::optional<std::pair<size_t, int64_t>> counterpart(size_t run) const {
    const Interval when{own_.runs[run].when.from + lead_, own_.runs[run].when.to + lead_};
    const auto overlap = [&](size_t index) {
      const Interval& each = other_.runs[index].when;
      return std::min(each.to, when.to) - std::max(each.from, when.from);
    };
    size_t best = std::max<size_t>(first_run_until(when.from), 1) - 1;
    for (size_t next = best + 1; next < other_.runs.size() && other_.runs[next - 1].when.from <= when.to;
         ++next) {
      if (overlap(next) > overlap(best)) best = next;
    }
    if (overlap(best) < -kLongestLead) return std::nullopt;
    const uint32_t bits = analysis_.streams[own_.streams[0]].number_bits;
    return std::pair(best, shift_between(own_.runs[run], other_.runs[best], lead_, bits));
  }

  // Where the other line stood at a run's first message, and after its last.
  Position start_of(size_t run) const {
    if (const auto found = counterpart(run)) return {found->first, own_.runs[run].first + found->second};
    return {first_run_until(own_.runs[run].when.from + lead_), INT64_MIN / 2};
  }
  Position end_of(size_t run) const {
    if (const auto found = counterpart(run)) return {found->first, own_.runs[run].last + 1 + found->second};
    return {first_run_until(own_.runs[run].when.to + lead_), INT64_MIN / 2};
  }

  // Only the sampled messages have a known time.
  Position first_sampled(Time time) const {
    Position first{other_.runs.size(), 0};
    for (const StreamId id : other_.streams) {
      const Stream& stream = analysis_.streams[id];
      for (const Feed::Sample& sample : best_sampled(stream, stream).samples) {
        const size_t run = first_run_until(sample.time);
        if (sample.time < time || run == other_.runs.size()) continue;
        const int64_t last = other_.runs[run].last;
        const auto behind = static_cast<int64_t>(stream.on_wire(last - static_cast<int64_t>(sample.number)));
        if (last - behind >= other_.runs[run].first) first = std::min(first, {run, last - behind});
      }
    }
    return first;
  }

  // Counts what the other line carried from `from` up to, but without, `to`.
  std::optional<Absence> absence(Absence found, Position from, Position to) const {
    for (size_t run = from.first; run <= to.first && run < other_.runs.size(); ++run) {
      found.count += carried_by(other_.runs[run], run == from.first ? from.second : INT64_MIN,
                                run == to.first ? to.second - 1 : INT64_MAX);
    }
    return found.count != 0 ? std::optional(found) : std::nullopt;
  }

  // A shorter silence may be the lines' lead, cut by the start or the end of a capture.
  bool is_telling(const Interval& silence) const {
    return silence.to - silence.from >= std::max(4 * std::abs(lead_), 100 * kMillisecond);
  }

  bool heard(const LineRun& run, const Interval& when) const {
    return std::ranges::any_of(run.senders, [&](StreamId id) {
      return std::ranges::any_of(rows_of(analysis_, id),
                                 [&](const Row& row) { return listened(analysis_, row, when); });
    });
  }

  const Analysis& analysis_;
  const Line& own_;
  const Line& other_;
  Duration lead_;
};

void compare_gaps(const Line& own, const OtherLine& view, size_t side, LineLosses& losses) {
  for (size_t run = 0; run < own.runs.size(); ++run) {
    for (const NumberGap& gap : own.runs[run].lost) {
      for (const auto& [part, fate] : view.fates_of(run, gap)) {
        if (fate == Fate::lost && side == 1) continue;
        if (fate == Fate::lost) losses.both += part.count;
        (fate == Fate::carried ? losses.spared : losses.lost)[side].push_back(part);
      }
    }
    // The other line shows that the numbers between two senders were sent.
    for (const NumberGap& gap : own.runs[run].unjudged) {
      if (!gap.at_handover) continue;
      for (const auto& [part, fate] : view.fates_of(run, gap)) {
        if (fate == Fate::carried) losses.spared[side].push_back(part);
      }
    }
  }
}

}  // namespace

std::vector<Lines> pair_lines(const Analysis& analysis, const std::vector<Line>& all) {
  const auto comparable = [&](StreamId a, StreamId b) {
    const Stream& first = analysis.streams[a];
    const Stream& second = analysis.streams[b];
    return a != b && can_be_line(first) && can_be_line(second) &&
           first.feed->protocol == second.feed->protocol && first.number_bits == second.number_bits;
  };
  std::vector<Lines> pairs;
  std::vector<size_t> line_of(analysis.streams.size());
  for (size_t line = 0; line < all.size(); ++line) {
    for (const StreamId id : all[line].streams) line_of[id] = line;
  }
  std::vector<bool> paired(all.size());
  const auto take_best = [&](std::vector<Likeness> found) {
    std::ranges::stable_sort(found, std::greater{}, &Likeness::same);
    for (const Likeness& each : found) {
      const size_t a = line_of[each.lines.streams[0]];
      const size_t b = line_of[each.lines.streams[1]];
      if (a == b || paired[a] || paired[b]) continue;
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

const Line& line_with(const std::vector<Line>& all, StreamId stream) {
  return *std::ranges::find_if(
      all, [&](const Line& line) { return std::ranges::count(line.streams, stream) != 0; });
}

LineLosses compare_lines(const Analysis& analysis, const std::vector<Line>& all, const Lines& lines) {
  LineLosses losses;
  for (size_t side = 0; side < 2; ++side) {
    const Line& own = line_with(all, lines.streams[side]);
    const OtherLine view(analysis, own, line_with(all, lines.streams[1 - side]),
                         (side == 0 ? 1 : -1) * lines.lead.value_or(0));
    compare_gaps(own, view, side, losses);
    for (const StreamId id : own.streams)
      std::ranges::copy(final_line_losses(analysis, id), std::back_inserter(losses.spared[side]));
    std::ranges::stable_sort(losses.spared[side], {}, [](const NumberGap& gap) { return gap.when.from; });
    const auto add = [&](const std::optional<Absence>& absence) {
      if (absence) losses.absences[side].push_back(*absence);
    };
    add(view.late_start(true));
    if (losses.absences[side].empty()) losses.perhaps_unwanted[side] = view.late_start(false);
    for (size_t run = 1; run < own.runs.size(); ++run) add(view.before_run(run));
    add(view.early_end());
  }
  return losses;
}

}  // namespace mcscope::analyzer
