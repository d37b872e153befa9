#include "analyzer/domains/feed/handovers.hpp"

#include <algorithm>
#include <map>

#include "analyzer/domains/feed/samples.hpp"

namespace mcscope::analyzer {
namespace {

// As within one stream: a session that is first seen at a higher number may have run elsewhere before.
constexpr uint64_t kLongestLostStart = 1024;

std::span<const NumberGap> gaps_from(const std::vector<NumberGap>& gaps, int64_t number) {
  return {std::ranges::lower_bound(gaps, number, {}, &NumberGap::last), gaps.end()};
}

uint64_t numbers_among(const std::vector<NumberGap>& gaps, int64_t first, int64_t last) {
  uint64_t count = 0;
  for (const NumberGap& gap : gaps_from(gaps, first)) {
    if (gap.first > last) break;
    count += gap.part(std::max(first, gap.first), std::min(last, gap.last)).count;
  }
  return count;
}

std::vector<LineRun> runs_of(const Analysis& analysis, StreamId id) {
  std::vector<LineRun> runs;
  for (const Stream::Run& run : analysis.streams[id].runs)
    runs.push_back({run.when, run.first_number, run.last_number, {id}});
  for (const NumberGap& gap : gaps_of(analysis, id))
    (runs[gap.run].*(gap.lost       ? &LineRun::lost
                     : gap.unwanted ? &LineRun::unwanted
                                    : &LineRun::unjudged))
        .push_back(gap);
  return runs;
}

// The ledger judges a wide gap in parts, so what another sender filled counts as lost until it is compared
// again.
void settle_unwanted(LineRun& run, bool as_lost) {
  std::vector<NumberGap> more;
  for (const NumberGap& gap : std::exchange(run.unwanted, {})) {
    for (const auto& [part, fate] : divide(gap, run)) {
      if (fate == Fate::carried) more.push_back(part);
    }
  }
  for (NumberGap& gap : more) {
    gap.lost = as_lost && !gap.folded();
    (gap.lost ? run.lost : run.unjudged).push_back(gap);
  }
  std::ranges::sort(run.lost, {}, &NumberGap::first);
  std::ranges::sort(run.unjudged, {}, &NumberGap::first);
}

// A watch keeps only the count of the gaps of earlier periods.
uint64_t forgotten_gaps(const Analysis& analysis, StreamId id) {
  if (analysis.watermark == kAlways) return 0;
  uint64_t least = analysis.streams[id].sent;
  for (const Row& row : rows_of(analysis, id)) {
    uint64_t known = row.received;
    for (const Span& span : row.spans) known += span.outcome <= Outcome::unknown ? span.messages : 0;
    least = std::min(least, row.sent - std::min(row.sent, known));
  }
  return least;
}

// How a run relates to the last one of a line.
class Succession {
 public:
  Succession(const Analysis& analysis, const LineRun& earlier, const LineRun& later)
      : analysis_(analysis),
        earlier_(earlier),
        later_(later),
        before_(analysis.streams[earlier.senders.back()]),
        after_(analysis.streams[later.senders.back()]),
        last_(before_.on_wire(earlier.last)),
        first_(after_.on_wire(later.first)),
        step_(static_cast<int64_t>(first_ - last_)) {}

  // Whether it goes on with the same count.
  bool continues() const {
    const auto domain = [&](const Stream& stream) {
      return analysis_.point_of(stream.sightings[0].place).clock.domain;
    };
    if (domain(before_) != domain(after_)) return false;
    const std::vector<uint64_t>& sessions = before_.feed->sessions;
    const bool same_session = std::ranges::find_first_of(sessions, after_.feed->sessions) != sessions.end();
    if (!same_session && (step_ <= 0 || after_.feed->starts_at_one)) return false;
    // A new sender chooses a short number at random.
    if (step_ > 0) return follows() && step_ <= (after_.number_bits <= 16 ? 100 : 1 << 20);
    // A standby may repeat the last few messages.
    const bool repeats = follows() && static_cast<uint64_t>(1 - step_) <= last_ / 10;
    return after_.number_bits >= 32 && later_.last + shift() >= earlier_.first &&
           (repeats || takes_turns()) && !contradict(before_, after_);
  }

  // Whether it takes the line over with a count of its own.
  bool restarts() const {
    const auto shared = [&](const Stream::Sighting& seen) {
      return before_.sighting_at(seen.place) != nullptr;
    };
    const auto goes_on = [&](const Stream::Run& run) {
      return run.when.from < after_.runs.back().when.to && run.when.to > earlier_.when.to;
    };
    return follows() && after_.when.from >= earlier_.when.to - overlap_allowed() &&
           std::ranges::any_of(after_.sightings, shared) && std::ranges::none_of(before_.runs, goes_on);
  }

  // The lower, the likelier that this is the line that it belongs to.
  auto rank() const { return std::tuple(!continues(), before_.source != after_.source, std::abs(step_)); }

  // This and append() change the line that the object refers to, so they are its last use.
  void merge(Line& line) const {
    LineRun run = later_;
    settle_unwanted(run, step_ < 1);
    const int64_t by = shift();
    run.first += by;
    run.last += by;
    for (std::vector<NumberGap>* gaps : {&run.lost, &run.unjudged}) {
      for (NumberGap& gap : *gaps) gap.first += by, gap.last += by;
    }
    LineRun& joined = line.runs.back();
    if (step_ > 1) {
      NumberGap skipped = gap_before(joined.last + 1, run.first - 1);
      skipped.lost = false;
      skipped.at_handover = is_heard();
      joined.unjudged.push_back(skipped);
      if (is_news() && watched_anywhere(analysis_, after_, pause())) line.doubts.push_back(handover(false));
    } else if (step_ < 1) {
      settle_unwanted(joined, true);
      const LineRun old = joined;
      fill(joined, run, true, line.relieved);
      fill(run, old, false, line.relieved);
    }
    for (const auto list : {&LineRun::lost, &LineRun::unjudged}) {
      std::ranges::copy(run.*list, std::back_inserter(joined.*list));
      if (step_ < 1) std::ranges::sort(joined.*list, {}, &NumberGap::first);
    }
    const bool further = run.last > joined.last;
    joined.senders.insert(joined.senders.end() - (further ? 0 : 1), run.senders[0]);
    joined.when = joined.when.with(run.when);
    joined.first = std::min(joined.first, run.first);
    joined.last = std::max(joined.last, run.last);
  }

  void append(Line& line) const {
    LineRun run = later_;
    if (after_.feed->starts_at_one && first_ > 1 && is_heard()) {
      // Another host, or a program that still runs, may have been counting all along.
      if (before_.source == after_.source && before_.feed->last_packet <= later_.when.from &&
          first_ <= kLongestLostStart && 2 * first_ <= last_ && start_fits_pause()) {
        const int64_t one = run.first - static_cast<int64_t>(first_) + 1;
        run.lost.insert(run.lost.begin(), gap_before(one, run.first - 1));
        run.first = one;
      } else if (!after_.feed->loops) {
        line.doubts.push_back(handover(true));
      }
    }
    line.runs.push_back(std::move(run));
  }

 private:
  int64_t shift() const { return earlier_.last + step_ - later_.first; }
  Interval pause() const { return {std::min(earlier_.when.to, later_.when.from), later_.when.from}; }
  // A watch remembers old streams, and needs a moment to recognise a new one.
  bool is_news() const { return later_.when.from + kLongestLead >= analysis_.window.from; }
  // Whether some receiver would have got what was sent in the pause.
  bool is_heard() const {
    return is_news() && std::ranges::any_of(rows_of(analysis_, later_.senders.back()), [&](const Row& row) {
             return listened(analysis_, row, pause());
           });
  }

  // Whether the numbers before its first can have been sent in the pause, at about its own pace.
  bool start_fits_pause() const {
    const Duration pace =
        (later_.when.to - later_.when.from) / std::max<int64_t>(later_.last - later_.first, 1);
    return pace / 2 <= (pause().to - pause().from + kSecond) / static_cast<Duration>(first_ - 1);
  }

  // The old sender's last messages may still be on their way.
  Duration overlap_allowed() const {
    return std::min({(earlier_.when.to - earlier_.when.from) / 10, (later_.when.to - later_.when.from) / 10,
                     kLongestLead});
  }
  bool follows() const { return earlier_.when.to - later_.when.from <= overlap_allowed(); }

  // They count along with each other, as a standby's heartbeats do, but hardly any message came from both.
  bool takes_turns() const {
    const int64_t first = std::max(earlier_.first, later_.first + shift());
    const int64_t last = std::min(earlier_.last, later_.last + shift());
    const auto shared = static_cast<uint64_t>(last - first + 1);
    const uint64_t carried =
        carried_by(earlier_, first, last) + carried_by(later_, first - shift(), last - shift());
    uint64_t forgotten = forgotten_gaps(analysis_, later_.senders.back());
    for (const StreamId id : earlier_.senders) forgotten += forgotten_gaps(analysis_, id);
    return carried <= shared + shared / 10 + forgotten &&
           later_.when.from <= earlier_.when.to + kLongestLead && keeps_step(before_, later_) &&
           keeps_step(after_, earlier_);
  }

  // Nothing that the stream sent well within the run's time lies beyond that run's end.
  static bool keeps_step(const Stream& stream, const LineRun& run) {
    const Interval inside{run.when.from + kLongestLead, run.when.to - kLongestLead};
    return std::ranges::all_of(best_sampled(stream, stream).samples, [&](const Feed::Sample& sample) {
      return !inside.contains(sample.time) ||
             stream.on_wire(run.last - static_cast<int64_t>(sample.number)) <= INT32_MAX;
    });
  }

  // Takes from the gaps of `own` what `other` delivered. What both lack stays with the one that `keeps` it.
  void fill(LineRun& own, const LineRun& other, bool keeps, std::vector<NumberGap>& relieved) const {
    // A gap's times are guessed, so a watch may count it a pass before the messages that fill it.
    const bool more_to_count =
        analysis_.watermark != kAlways && analysis_.streams[other.senders.back()].when.to > other.when.to;
    for (std::vector<NumberGap>* gaps : {&own.lost, &own.unjudged}) {
      for (const NumberGap& gap : std::exchange(*gaps, {})) {
        const auto parts = divide(gap, other);
        // Then it was the other's turn, whose losses may have a cause of their own.
        const bool stood_by =
            std::ranges::any_of(parts, [](const auto& each) { return each.second == Fate::carried; });
        const bool in_time = other.when.overlaps({gap.when.from - kLongestLead, gap.when.to + kLongestLead});
        for (const auto& [part, fate] : parts) {
          const bool due = more_to_count && gap.last == own.last && part.first > other.last &&
                           part.when.to <= other.when.to + kLongestLead;
          if ((fate == Fate::carried && in_time) || due ||
              (stood_by && part.lost && fate == Fate::unjudged)) {
            if (part.lost) relieved.push_back(part);
          } else if (keeps || fate != (part.lost ? Fate::lost : Fate::unjudged)) {
            gaps->push_back(part);
          }
        }
      }
    }
  }

  NumberGap gap_before(int64_t first, int64_t last) const {
    return {.first = first,
            .last = last,
            .count = static_cast<uint64_t>(last - first + 1),
            .when = pause(),
            .before = after_.runs[0].first,
            .stream = later_.senders.back(),
            .at_handover = true};
  }

  Handover handover(bool new_session) const {
    return {earlier_.senders.back(), later_.senders.back(), later_.when.from, last_, first_, new_session};
  }

  const Analysis& analysis_;
  const LineRun& earlier_;
  const LineRun& later_;
  const Stream& before_;
  const Stream& after_;
  uint64_t last_;
  uint64_t first_;
  int64_t step_;
};

// Of the runs of all streams to one group and port.
std::vector<Line> chain_runs(const Analysis& analysis, std::vector<LineRun> runs) {
  std::ranges::stable_sort(runs, {}, [](const LineRun& run) { return run.when.from; });
  std::vector<Line> lines;
  std::map<StreamId, size_t> line_of;
  // Among thousands of senders, a stream is tried only against the newest lines, its host's and its
  // session's.
  constexpr size_t kMostTried = 64;
  std::map<Gid, size_t> last_of_host;
  std::map<uint64_t, size_t> last_of_session;
  for (LineRun& run : runs) {
    const StreamId id = run.senders[0];
    const auto after = [&](size_t line) { return Succession(analysis, lines[line].runs.back(), run); };
    const auto [known, is_new] = line_of.try_emplace(id, lines.size());
    size_t& own = known->second;
    if (is_new) {
      const auto consider = [&](size_t line) {
        const Succession next = after(line);
        if ((next.continues() || next.restarts()) && (own == lines.size() || next.rank() < after(own).rank()))
          own = line;
      };
      const auto [of_host, is_new_host] = last_of_host.try_emplace(analysis.streams[id].source);
      if (!is_new_host) consider(of_host->second);
      const std::vector<uint64_t>& sessions = analysis.streams[id].feed->sessions;
      for (const uint64_t session : sessions) {
        if (const auto found = last_of_session.find(session); found != last_of_session.end())
          consider(found->second);
      }
      for (size_t line = lines.size() - std::min(lines.size(), kMostTried); line < lines.size(); ++line)
        consider(line);
      of_host->second = own;
      for (const uint64_t session : sessions) last_of_session[session] = own;
      if (own == lines.size()) lines.emplace_back();
      lines[own].streams.push_back(id);
    }
    Line& line = lines[own];
    const bool changes_hands =
        !line.runs.empty() && (is_new || std::ranges::count(line.runs.back().senders, id) == 0);
    if (changes_hands && after(own).continues()) {
      after(own).merge(line);
    } else if (changes_hands && is_new) {
      after(own).append(line);
    } else {
      line.runs.push_back(std::move(run));
    }
  }
  return lines;
}

}  // namespace

std::vector<std::pair<NumberGap, Fate>> divide(const NumberGap& gap, const LineRun& run, int64_t shift) {
  std::vector<std::pair<NumberGap, Fate>> parts;
  const int64_t lowest = run.first - shift;
  const int64_t highest = run.last - shift;
  if (gap.last < lowest || gap.first > highest) return {{gap, Fate::outside}};
  if (gap.folded()) {
    // Which numbers they were is forgotten, so only what exceeds the run's losses is sure to have come there.
    NumberGap part = gap;
    part.count = std::min(gap.count, numbers_among(run.lost, gap.first + shift, gap.last + shift));
    if (part.count != 0) parts.emplace_back(part, Fate::lost);
    part.count = gap.count - part.count;
    if (part.count != 0) parts.emplace_back(part, Fate::carried);
    return parts;
  }
  for (int64_t from = gap.first; from <= gap.last;) {
    int64_t to = from < lowest ? lowest - 1 : from > highest ? gap.last : std::min(gap.last, highest);
    Fate fate = lowest <= from && from <= highest ? Fate::carried : Fate::outside;
    for (const Fate kind : {Fate::lost, Fate::unjudged}) {
      const auto next = gaps_from(kind == Fate::lost ? run.lost : run.unjudged, from + shift);
      if (next.empty() || fate != Fate::carried) continue;
      const bool inside = next[0].first - shift <= from;
      to = std::min(to, inside ? next[0].last - shift : next[0].first - shift - 1);
      if (inside) fate = kind;
    }
    parts.emplace_back(gap.part(from, to), fate);
    from = to + 1;
  }
  return parts;
}

uint64_t carried_by(const LineRun& run, int64_t first, int64_t last) {
  first = std::max(first, run.first);
  last = std::min(last, run.last);
  if (first > last) return 0;
  const auto all = static_cast<uint64_t>(last - first + 1);
  uint64_t absent = 0;
  for (const auto* gaps : {&run.lost, &run.unjudged, &run.unwanted})
    absent += numbers_among(*gaps, first, last);
  return all - std::min(all, absent);
}

std::vector<Line> lines_of(const Analysis& analysis) {
  std::vector<Line> lines;
  std::map<std::tuple<Gid, uint16_t, std::string_view, uint32_t>, std::vector<LineRun>> feeds;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (!stream.feed || stream.numbering != Numbering::sequence || stream.runs.empty()) continue;
    std::vector<LineRun> runs = runs_of(analysis, id);
    if (!stream.feed->has_numbers || stream.feed->places.empty()) {
      lines.push_back({{id}, std::move(runs)});
      continue;
    }
    auto& all =
        feeds[{stream.group, stream.group_port.value_or(0), stream.feed->protocol, stream.number_bits}];
    std::ranges::move(runs, std::back_inserter(all));
  }
  for (auto& [feed, runs] : feeds)
    std::ranges::move(chain_runs(analysis, std::move(runs)), std::back_inserter(lines));
  for (Line& line : lines) {
    for (LineRun& run : line.runs) settle_unwanted(run, false);
  }
  std::ranges::sort(lines, {}, &Line::streams);
  return lines;
}

bool listened(const Analysis& analysis, const Row& row, const Interval& when) {
  const auto stayed = [&](const Membership& each) {
    return !each.expected && each.when.contains(when.from) && each.when.contains(when.to);
  };
  const auto was_away = [&](const Membership& each) {
    return (each.left && each.when.to < when.to) || (each.joined && when.contains(each.when.from));
  };
  return row.received != 0 && analysis.places[row.place].recorded_fully(when) &&
         (std::ranges::any_of(row.memberships, stayed) || std::ranges::none_of(row.memberships, was_away));
}

bool watched_anywhere(const Analysis& analysis, const Stream& stream, const Interval& when) {
  return std::ranges::any_of(stream.sightings, [&](const Stream::Sighting& seen) {
    return analysis.places[seen.place].watched.covers(when);
  });
}

}  // namespace mcscope::analyzer
