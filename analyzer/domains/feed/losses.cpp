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

void add_gaps(Finding& finding, const Stream& stream, const std::vector<NumberGap>& gaps,
              std::string_view outcome) {
  size_t shown = 0;
  for (const NumberGap& gap : gaps) {
    finding.count += gap.count;
    finding.when = finding.when.value_or(gap.when).with(gap.when);
    if (gap.before.frame != 0) finding.frames.push_back(gap.before);
    if (finding.evidence.size() >= kMostGapsShown) continue;
    ++shown;
    finding.evidence.push_back(
        {gap.before, fmt::format("{} from {} should follow this packet; {} {}", gap_text(stream, gap),
                                 sender_text(stream), outcome, gap.count == 1 ? "it" : "them")});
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
  void add(const Analysis& analysis, StreamId id) {
    for (const Row& row : rows_of(analysis, id)) {
      if (row.causes.contains(kUpstreamLoss) || row.causes.contains(kLineLoss)) add(analysis, row);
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

void lone_line(const Analysis& analysis, StreamId id, Conclusions& out) {
  std::vector<NumberGap> gaps = gaps_of(analysis, id);
  std::erase_if(gaps, [](const NumberGap& gap) { return !gap.lost; });
  if (gaps.empty()) return;
  Finding finding{.code = kUpstreamLoss};
  add_gaps(finding, analysis.streams[id], gaps, "no capture has");
  Witnesses witnesses;
  witnesses.add(analysis, id);
  word_upstream(analysis, analysis.streams[id], witnesses, finding);
  out.findings.push_back(std::move(finding));
}

void two_lines(const Analysis& analysis, const Lines& lines, Conclusions& out) {
  const LineLosses losses = compare_lines(analysis, lines);
  const std::array streams{&analysis.streams[lines.streams[0]], &analysis.streams[lines.streams[1]]};
  Finding upstream{.code = kUpstreamLoss};
  Witnesses all;
  for (size_t side = 0; side < 2; ++side) {
    const Stream& own = *streams[side];
    add_gaps(upstream, own, losses.lost[side], "neither line has");
    all.add(analysis, lines.streams[side]);
    if (losses.spared[side].empty() && !losses.tail[side]) continue;
    Finding finding{.code = kLineLoss, .mgid = own.mgid, .fault = group_text(own) + sender_text(own)};
    add_gaps(finding, own, losses.spared[side], "only the other line has");
    Witnesses witnesses;
    witnesses.add(analysis, lines.streams[side]);
    if (const auto& tail = losses.tail[side]) {
      finding.count += tail->count;
      finding.when = finding.when.value_or(tail->when).with(tail->when);
      finding.details.push_back(fmt::format("this line fell silent at {}, and the other carried {} more",
                                            rfc3339(tail->when.from), counted(tail->count, own.feed->unit)));
      for (const Row& row : rows_of(analysis, lines.streams[side])) witnesses.add(analysis, row);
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
  std::set<StreamId> paired;
  for (const Lines& lines : pairs) {
    two_lines(analysis, lines, out);
    paired.insert(lines.streams.begin(), lines.streams.end());
  }
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (!stream.feed || paired.contains(id)) continue;
    (stream.numbering == Numbering::sequence ? lone_line : beyond_the_ledger)(analysis, id, out);
  }
}

}  // namespace mcscope::analyzer
