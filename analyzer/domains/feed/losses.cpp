// upstream-loss and line-loss.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "analyzer/core/feed.hpp"
#include "analyzer/domains/feed/findings.hpp"
#include "analyzer/domains/feed/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostGapsShown = 4;

uint64_t numbers_in(const std::vector<NumberGap>& gaps) {
  return std::accumulate(gaps.begin(), gaps.end(), uint64_t{0},
                         [](uint64_t sum, const NumberGap& gap) { return sum + gap.count; });
}

// "3 messages of the MoldUDP64 feed to 239.1.1.1:5000"
std::string share_text(const Stream& stream, uint64_t count) {
  const Feed& feed = *stream.feed;
  return fmt::format("{} of the {}{}feed to {}", counted(count, feed.unit),
                     feed.is_custom() ? "" : feed.title, feed.is_custom() ? "" : " ", group_text(stream));
}

// " of heaps 12-14", where the protocol has heaps.
std::string heaps_text(const Stream& stream, const NumberGap& gap) {
  for (const Feed::AtPlace& at : stream.feed->places) {
    for (const auto& [first, last, heaps] : at.heap_gaps) {
      if (first > stream.on_wire(gap.first) || last < stream.on_wire(gap.last)) continue;
      return heaps.first == heaps.last ? fmt::format(" of heap {}", heaps.first)
                                       : fmt::format(" of heaps {}-{}", heaps.first, heaps.last);
    }
  }
  return {};
}

std::string gap_text(const Stream& stream, const NumberGap& gap) {
  if (!stream.feed->has_numbers || gap.folded())
    return counted(gap.count, stream.feed->unit) + heaps_text(stream, gap);
  if (gap.count == 1) return fmt::format("sequence number {}", stream.on_wire(gap.first));
  const bool wraps = gap.count >> stream.number_bits != 0;
  return fmt::format("sequence numbers {}-{}{}", stream.on_wire(gap.first), stream.on_wire(gap.last),
                     wraps ? fmt::format(" ({} with the wraps between)", grouped(gap.count)) : "");
}

void add_gaps(const Analysis& analysis, Finding& finding, const std::vector<NumberGap>& gaps,
              std::string_view outcome) {
  size_t shown = 0;
  for (const NumberGap& gap : gaps) {
    finding.count += gap.count;
    finding.when = finding.when.value_or(gap.when).with(gap.when);
    if (gap.before.frame != 0) finding.frames.push_back(gap.before);
    if (finding.evidence.size() >= kMostGapsShown) continue;
    ++shown;
    const Stream& stream = analysis.streams[gap.stream];
    finding.evidence.push_back(
        {gap.before,
         fmt::format("{} from {} should {} this packet; {} {}", gap_text(stream, gap), sender_text(stream),
                     gap.at_handover ? "precede" : "follow", outcome, gap.count == 1 ? "it" : "them")});
  }
  if (gaps.size() > shown)
    finding.details.push_back(fmt::format("and {} like these", counted(gaps.size() - shown, "more gap")));
}

// The ports that lack numbers of some streams.
struct Witnesses {
  std::vector<PointId> points;
  bool count_drops = false;  // one of them can tell that its capture lost nothing
  bool sender = false;

  void add(const Analysis& analysis, const Row& row) {
    const Place& place = analysis.places[row.place];
    if (std::ranges::find(points, place.point) == points.end()) points.push_back(place.point);
    count_drops |= place.counts_drops;
    sender |= analysis.streams[row.stream].sender_point == place.point;
  }
  // Of messages that the ledger does not have.
  void add_all(const Analysis& analysis, StreamId id) {
    for (const Row& row : rows_of(analysis, id)) add(analysis, row);
  }
  void add(const Analysis& analysis, const std::vector<NumberGap>& gaps) {
    std::set<std::pair<StreamId, bool>> streams;
    for (const NumberGap& gap : gaps) streams.emplace(gap.stream, gap.at_handover);
    for (const auto& [id, at_handover] : streams) {
      const auto lacks = [](const Row& row) {
        return row.causes.contains(kUpstreamLoss) || row.causes.contains(kLineLoss);
      };
      if (at_handover || std::ranges::none_of(rows_of(analysis, id), lacks)) add_all(analysis, id);
      for (const Row& row : rows_of(analysis, id)) {
        if (lacks(row)) add(analysis, row);
      }
    }
  }
  void put_into(const Analysis& analysis, Finding& finding) const {
    if (points.size() == 1) finding.point = points[0];
    finding.confidence = count_drops ? Confidence::proven : Confidence::likely;
    if (!count_drops && points.size() == 1) {
      finding.details.push_back(fmt::format("{}'s file cannot say whether the capture itself dropped packets",
                                            analysis.points[points[0]].name));
    }
  }
};

void word_upstream(const Analysis& analysis, const Stream& stream, const Witnesses& witnesses,
                   Finding& finding) {
  const std::string names = points_text(analysis, witnesses.points);
  finding.mgid = stream.mgid;
  finding.summary = fmt::format("{} never reached {}", share_text(stream, finding.count), names);
  finding.fix =
      witnesses.sender
          ? "the sender's own capture lacks them too: look at the sending program, its socket and its queue"
          : fmt::format(
                "they were lost before {}, or never sent; capture nearer the sender, {}, to find where",
                names, stream.source.short_text());
  witnesses.put_into(analysis, finding);
  if (stream.feed->protocol == "mpegts")
    finding.details.emplace_back(
        "a continuity counter has 16 values and null packets have none, so more may be lost");
}

void lone_line(const Analysis& analysis, const Line& line, Conclusions& out) {
  ask_about_handovers(analysis, line, {}, out);
  std::vector<NumberGap> gaps;
  for (const LineRun& run : line.runs) std::ranges::copy(run.lost, std::back_inserter(gaps));
  if (gaps.empty()) return;
  Finding finding{.code = kUpstreamLoss};
  add_gaps(analysis, finding, gaps, "no capture has");
  Witnesses witnesses;
  witnesses.add(analysis, gaps);
  word_upstream(analysis, analysis.streams[gaps[0].stream], witnesses, finding);
  out.findings.push_back(std::move(finding));
}

std::string absence_text(const Stream& stream, const Absence& absence) {
  const std::string count = (absence.at_least ? "at least " : "") + counted(absence.count, stream.feed->unit);
  if (absence.kind == Absence::Kind::late_start)
    return fmt::format("began only at {}, when the other had carried {}", rfc3339(absence.when.to), count);
  if (absence.kind == Absence::Kind::early_end)
    return fmt::format("fell silent at {}, and the other carried {} more", rfc3339(absence.when.from), count);
  return fmt::format("was silent from {} until it started again at {}, and the other carried {} more",
                     rfc3339(absence.when.from), rfc3339(absence.when.to), count);
}

void two_lines(const Analysis& analysis, const std::vector<Line>& every, const Lines& lines,
               Conclusions& out) {
  const LineLosses losses = compare_lines(analysis, every, lines);
  const std::array streams{&analysis.streams[lines.streams[0]], &analysis.streams[lines.streams[1]]};
  Finding upstream{.code = kUpstreamLoss};
  Witnesses all;
  for (size_t side = 0; side < 2; ++side) {
    const Stream& own = *streams[side];
    const Line& line = line_with(every, lines.streams[side]);
    ask_about_handovers(analysis, line, losses.spared[side], out);
    if (const auto& late = losses.perhaps_unwanted[side]) {
      out.open_questions.push_back(
          {fmt::format("the line to {} {}: it was down, or not yet joined", group_text(own),
                       absence_text(own, *late)),
           fmt::format("if it should flow all the time, say so with --expect {}={}", own.group.short_text(),
                       analysis.point_of(own.sightings[0].place).name)});
    }
    add_gaps(analysis, upstream, losses.lost[side], "neither line has");
    for (const LineRun& run : line.runs) all.add(analysis, run.lost);
    if (losses.spared[side].empty() && losses.absences[side].empty()) continue;
    Finding finding{.code = kLineLoss,
                    .mgid = own.mgid,
                    .fault = group_text(own) + sender_text(analysis.streams[line.streams[0]])};
    add_gaps(analysis, finding, losses.spared[side], "only the other line has");
    Witnesses witnesses;
    witnesses.add(analysis, losses.spared[side]);
    for (const Absence& absence : losses.absences[side]) {
      finding.count += absence.count;
      finding.when = finding.when.value_or(absence.when).with(absence.when);
      if (finding.details.size() < kMostGapsShown)
        finding.details.push_back("this line " + absence_text(own, absence));
      witnesses.add_all(analysis, absence.stream);
    }
    const Stream& other = *streams[1 - side];
    finding.summary =
        fmt::format("{} came only on its other line, from {} to {}", share_text(own, finding.count),
                    other.source.short_text(), group_text(other));
    finding.fix = fmt::format(
        "a receiver of both lines lost none of these; check the path from {} that only this line takes",
        own.source.short_text());
    witnesses.put_into(analysis, finding);
    if (lines.lead) finding.details.push_back(lead_text(analysis, lines));
    out.findings.push_back(std::move(finding));
  }
  if (upstream.count == 0) return;
  const size_t side = losses.lost[0].empty() ? 1 : 0;
  word_upstream(analysis, *streams[side], all, upstream);
  if (losses.both != 0) {
    upstream.summary += fmt::format(" on either line (the other goes to {})", group_text(*streams[1 - side]));
    upstream.fix = "both lines lack them: look at the sender, and at what the two paths share";
  }
  if (const uint64_t unwatched = numbers_in(losses.lost[0]) + numbers_in(losses.lost[1]) - losses.both;
      unwatched != 0)
    upstream.details.push_back(
        fmt::format("for {} of them the captures do not show the other line", grouped(unwatched)));
  out.findings.push_back(std::move(upstream));
}

// Where packets are matched by content, each place's own numbers still show more gaps than the ledger
// explains.
void beyond_the_ledger(const Analysis& analysis, StreamId id, Conclusions& out) {
  const Stream& stream = analysis.streams[id];
  Finding finding{.code = kUpstreamLoss};
  Witnesses witnesses;
  bool exact = false;
  for (const Row& row : rows_of(analysis, id)) {
    const Feed::AtPlace* const at = stream.feed->at(row.place);
    if (at == nullptr || !analysis.places[row.place].blind.empty()) continue;
    uint64_t absent = 0;
    for (const Span& span : row.spans) {
      const bool inside = span.between.from != kAlways && span.between.to != kForever;
      if (inside && span.outcome <= Outcome::unknown) absent += span.messages;
    }
    const auto left = [&](const Membership& membership) {
      return membership.left && membership.when.to < at->last_packet;
    };
    // A datagram that comes late makes the counters of MPEG-TS skip twice.
    const uint64_t explained = absent * at->most_in_packet + row.reordered * 32;
    if (std::ranges::any_of(row.memberships, left) || at->skipped <= explained) continue;
    witnesses.add(analysis, row);
    if (at->skipped - explained <= finding.count) continue;
    finding.count = at->skipped - explained;
    finding.evidence = {{at->first_gap, "the first packet after a gap"}};
    exact = explained == 0;
  }
  if (finding.count == 0) return;
  word_upstream(analysis, stream, witnesses, finding);
  if (!exact) finding.summary = "at least " + finding.summary;
  out.findings.push_back(std::move(finding));
}

}  // namespace

void diagnose_gaps(const Analysis& analysis, const std::vector<Lines>& pairs, Conclusions& out) {
  const std::vector<Line> all = lines_of(analysis);
  std::set<const Line*> paired;
  for (const Lines& lines : pairs) {
    two_lines(analysis, all, lines, out);
    for (const StreamId id : lines.streams) paired.insert(&line_with(all, id));
  }
  for (const Line& line : all) {
    if (!paired.contains(&line)) lone_line(analysis, line, out);
  }
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (stream.feed && stream.numbering != Numbering::sequence) beyond_the_ledger(analysis, id, out);
  }
}

}  // namespace mcscope::analyzer
