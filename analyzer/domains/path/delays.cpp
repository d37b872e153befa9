// delayed.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/path/domain.hpp"
#include "analyzer/domains/path/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr Duration kLeastHoldUp = 10 * kMillisecond;

// Of one group at one place.
struct HoldUp {
  uint64_t messages = 0;
  uint64_t received = 0;
  Duration worst = 0;
  Interval when{kForever, kAlways};
  FrameRef first;
};

void add_hold_up(const Analysis& analysis, const Row& row, Duration uncertainty,
                 std::map<std::pair<PlaceId, Gid>, HoldUp>& all) {
  const Series& series = row.throughput;
  Duration usual = kForever;
  Duration worst = 0;
  for (const Series::Step& step : series.steps) {
    if (step.messages == 0) continue;
    usual = std::min(usual, step.delay);
    worst = std::max(worst, step.delay);
  }
  const Duration least = std::max(kLeastHoldUp, 8 * uncertainty);
  if (usual == kForever || worst - usual < least) return;

  HoldUp here;
  for (size_t index = 0; index < series.steps.size(); ++index) {
    const Series::Step& step = series.steps[index];
    if (step.messages == 0 || step.delay - usual < least) continue;
    const Time from = series.start + static_cast<Duration>(index) * series.step;
    here.messages += step.messages;
    here.when = here.when.with({from, from + series.step});
  }
  // A message that others overtook has its own finding, and says nothing of a queue.
  const auto overtaken = [&](const Span& span) {
    return span.outcome == Outcome::reordered && span.when.overlaps(here.when);
  };
  if (std::ranges::any_of(row.spans, overtaken) && here.messages <= 8 * row.reordered) return;

  const Stream& stream = analysis.streams[row.stream];
  // These waited in their sender, for IPoIB's join.
  if (stream.join_overflow && here.when.to <= stream.join_overflow->when.to + series.step) return;
  const Stream::Sighting* sighting = stream.sighting_at(row.place);
  HoldUp& sum = all[{row.place, stream.mgid}];
  if (sum.messages == 0 && sighting != nullptr) sum.first = sighting->markings[0].first;
  sum.messages += here.messages;
  sum.received += row.received;
  sum.worst = std::max(sum.worst, worst - usual);
  sum.when = sum.when.with(here.when);
}

}  // namespace

void diagnose_delays(const Analysis& analysis, Conclusions& out) {
  std::map<std::pair<PlaceId, Gid>, HoldUp> all;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    Duration uncertainty = 0;
    bool one_clock = true;
    for (const Stream::Sighting& sighting : stream.sightings) {
      const Clock& clock = analysis.point_of(sighting.place).clock;
      uncertainty = std::max(uncertainty, clock.uncertainty);
      one_clock = one_clock && clock.domain == analysis.point_of(stream.sightings[0].place).clock.domain;
    }
    for (const Row& row : rows_of(analysis, id)) {
      const Place& place = analysis.places[row.place];
      if (one_clock && place.kind == PlaceKind::wire && stream.sender_point != place.point)
        add_hold_up(analysis, row, uncertainty, all);
    }
  }
  for (const auto& [key, held] : all) {
    const auto& [place, mgid] = key;
    const std::string name = analysis.place_name(place);
    out.findings.push_back(
        {.code = kDelayed,
         .summary = fmt::format("{} got about {} of {} to {} late, by as much as {} over the usual delay",
                                name, grouped(held.messages), counted(held.received, "message"),
                                group_text(mgid), duration_text(held.worst)),
         .fix = fmt::format(
             "look for a queue on the way to {}: a slow or paused link, or a burst of other traffic", name),
         .mgid = mgid,
         .point = analysis.places[place].point,
         .count = held.messages,
         .evidence = {{held.first,
                       fmt::format("the stream begins here, and is late for {} from {} on",
                                   duration_text(held.when.to - held.when.from), rfc3339(held.when.from))}},
         .when = held.when});
  }
}

}  // namespace mcscope::analyzer
