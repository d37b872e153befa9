#include "gui/models/lanes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/domains/qos/state/qos.hpp"
#include "analyzer/overview/summary.hpp"
#include "base/text.hpp"
#include "gui/models/scene.hpp"

namespace mcscope::gui {
namespace {

using analyzer::Outcome;
using analyzer::PlaceKind;

constexpr Duration kShortestSpan = 200;
constexpr Duration kThroughputSteps = 1024;

// A time multiplied by a width does not fit in 64 bits.
__extension__ using Wide = __int128;

Layer layer_of(Outcome outcome) {
  switch (outcome) {
    case Outcome::not_member: return Layer::not_member;
    case Outcome::unknown: return Layer::unknown;
    case Outcome::duplicated: return Layer::duplicated;
    case Outcome::reordered: return Layer::reordered;
    default: return Layer::missing;
  }
}

Layer layer_of(analyzer::TimelineEvent::Effect effect) {
  using Effect = analyzer::TimelineEvent::Effect;
  switch (effect) {
    case Effect::joined: return Layer::join;
    case Effect::refused: return Layer::refused;
    case Effect::left: return Layer::leave;
    case Effect::new_mlid: return Layer::mlid;
    case Effect::other: break;
  }
  return Layer::event;
}

// Steps that suit every stream of the scene. They are the streams' own where there is only one.
Throughput throughput_grid(const Scene& scene) {
  Interval all{kForever, kAlways};
  Duration finest = kForever;
  for (const StreamId stream : scene.streams) {
    const analyzer::Series& series = scene.analysis->streams[stream].throughput;
    if (series.steps.empty()) continue;
    all = all.with({series.start, series.start + series.step * std::ssize(series.steps)});
    finest = std::min(finest, series.step);
  }
  if (all.from >= all.to) return {};
  const Duration step = std::max({finest, (all.to - all.from) / kThroughputSteps, Duration{1}});
  return {all.from, step, std::vector<float>((all.to - all.from + step - 1) / step)};
}

void add_series(Throughput& sum, const analyzer::Series& series) {
  Time from = series.start - sum.start;
  for (const auto& step : series.steps) {
    const Time to = from + series.step;
    const double rate = static_cast<double>(step.bytes) * kSecond / static_cast<double>(series.step);
    for (Duration cell = std::max<Duration>(from / sum.step, 0);
         step.bytes != 0 && cell * sum.step < to && cell < std::ssize(sum.rates); ++cell) {
      const Duration shared = std::min(to, (cell + 1) * sum.step) - std::max(from, cell * sum.step);
      sum.rates[cell] +=
          static_cast<float>(rate * static_cast<double>(shared) / static_cast<double>(sum.step));
      sum.peak = std::max(sum.peak, sum.rates[cell]);
    }
    from = to;
  }
}

void add_row(Lane& lane, const analyzer::Row& row, uint32_t id) {
  add_series(lane.throughput, row.throughput);
  for (uint32_t item = 0; item < row.spans.size(); ++item) {
    const analyzer::Span& span = row.spans[item];
    lane[layer_of(span.outcome)].add({span.when, span.messages, id, item});
  }
  for (uint32_t item = 0; item < row.memberships.size(); ++item) {
    lane[Layer::member].add({row.memberships[item].when, 1, id, item});
  }
}

Lane lane_of_place(const Scene& scene, PlaceId id) {
  const analyzer::Place& place = scene.analysis->places[id];
  Lane lane{.place = id, .nested = place.kind != PlaceKind::wire};
  lane.title =
      lane.nested ? place_title(scene, id) : printable(scene.labels.of(scene.analysis->point_of(id).name));
  lane.subtitle = lane.nested             ? place_process(scene, id)
                  : place.watched.empty() ? "wire not recorded"
                                          : "wire";
  Time from = kAlways;
  for (const Interval& watched : place.watched) {
    if (watched.from > from) lane[Layer::unwatched].add({{from, watched.from - 1}});
    from = watched.to + 1;
  }
  if (from < kForever) lane[Layer::unwatched].add({{from, kForever}});
  for (uint32_t item = 0; item < place.blind.size(); ++item) {
    lane[Layer::blind].add({place.blind[item].when, place.blind[item].count.value_or(0), id, item});
  }
  return lane;
}

// The traffic of the place that fared worst, and what went wrong at any. Messages that several missed count
// once.
Lane lane_of_fold(const Scene& scene, size_t fold, std::span<const Lane> lanes) {
  const Analysis& analysis = *scene.analysis;
  const std::vector<PointId>& points = scene.folds.points[fold];
  const PlaceId place = scene.folds.results[scene.folds.worst_of(points)].place;
  const auto found = std::ranges::find(lanes, place, &Lane::place);
  const Lane& worst = found == lanes.end() ? lanes.front() : *found;
  Lane head{.title = counted(points.size(), "point"),
            .subtitle = printable(short_points_text(analysis, points, scene.labels)),
            .place = worst.place,
            .fold = fold,
            .heads_fold = true,
            .throughput = worst.throughput,
            .timing = worst.timing};
  head[Layer::member] = worst[Layer::member];
  std::set<std::tuple<Layer, StreamId, uint64_t, uint64_t>> seen;
  for (const Lane& lane : lanes) {
    for (size_t index = 0; index < kLayers; ++index) {
      const auto layer = static_cast<Layer>(index);
      const bool same_kind = analysis.places[*lane.place].kind == analysis.places[*worst.place].kind;
      if (layer == Layer::member || (layer == Layer::unwatched && !same_kind)) continue;
      for (const Mark& mark : lane[layer].marks()) {
        const analyzer::Row* row = holds_spans(layer) ? &analysis.rows[mark.owner] : nullptr;
        if (!row || seen.emplace(layer, row->stream, row->spans[mark.item].first_message, mark.count).second)
          head[layer].add(mark);
      }
    }
  }
  return head;
}

std::string describe_mark(const Scene& scene, Layer layer, const Mark& mark) {
  const Analysis& analysis = *scene.analysis;
  if (layer == Layer::unwatched) return "Not recorded: silence here is not loss";
  if (layer == Layer::blind) {
    const auto& blind = analysis.places[mark.owner].blind[mark.item];
    return fmt::format("Blind: the recording lost {} ({})",
                       blind.count ? counted(*blind.count, "packet") : "data", printable(blind.reason));
  }
  if (layer == Layer::member) {
    return "Member of " + analyzer::group_text(analysis.streams[analysis.rows[mark.owner].stream]);
  }
  if (layer == Layer::pause)
    return backpressure_text(analysis.state<analyzer::QosState>()->backpressure[mark.item]);
  if (!holds_spans(layer)) return printable(analysis.timeline[mark.item].text);
  const analyzer::Row& row = analysis.rows[mark.owner];
  const analyzer::Span& span = row.spans[mark.item];
  return fmt::format("{} {}{}{}: {}", counted(span.messages, "message"), name_of(span.outcome),
                     span.cause.empty() ? "" : ", ", span.cause, scene.stream_text(row.stream));
}

}  // namespace

int Axis::column(Time time) const {
  if (time < from) return -1;
  return time >= to ? width : static_cast<int>(Wide{time - from} * width / span());
}

Time Axis::time(int column) const {
  return from + static_cast<Time>((Wide{span()} * column + width - 1) / width);
}

Axis Axis::zoomed(Time anchor, double factor, const Interval& limits) const {
  const auto longest = static_cast<double>(std::max(limits.to - limits.from, kShortestSpan));
  const double length = std::clamp(static_cast<double>(span()) / factor, double{kShortestSpan}, longest);
  const double share = static_cast<double>(anchor - from) / static_cast<double>(span());
  const Time start = anchor - static_cast<Duration>(length * share);
  return Axis{start, start + static_cast<Duration>(length), width}.moved(0, limits);
}

Axis Axis::moved(Duration by, const Interval& limits) const {
  const Time start = std::max(limits.from, std::min(from + by, limits.to - span()));
  return {start, start + span(), width};
}

Duration Axis::tick_step(int pixels) const {
  const Wide least = Wide{span()} * pixels / width;
  for (Wide power = 1;; power *= 10) {
    for (const int digit : {1, 2, 5}) {
      if (digit * power >= least) return static_cast<Duration>(std::min<Wide>(digit * power, kForever));
    }
  }
}

void Track::index() {
  std::ranges::stable_sort(marks_, {}, [](const Mark& mark) { return mark.when.from; });
  before_.assign(1, 0);
  for (const Mark& mark : marks_) {
    reach_.push_back(std::max({reach_.empty() ? kAlways : reach_.back(), mark.when.from, mark.when.to}));
    before_.push_back(before_.back() + mark.count);
  }
}

size_t Track::first_reaching(Time time) const {
  return std::ranges::lower_bound(reach_, time) - reach_.begin();
}

std::vector<Bucket> Track::buckets(const Axis& axis, int gap) const {
  std::vector<Bucket> buckets;
  size_t at = first_reaching(axis.from);
  while (at < marks_.size() && marks_[at].when.from < axis.to) {
    const int first = std::max(axis.column(marks_[at].when.from), 0);
    // Every mark that starts before the bucket's present end belongs to it, and one search passes them all.
    const int covered = std::clamp(axis.column(reach_[at]), first, axis.width - 1);
    const Time limit = axis.time(std::min(covered + gap, axis.width));
    const auto beyond = std::partition_point(marks_.begin() + static_cast<ptrdiff_t>(at) + 1, marks_.end(),
                                             [&](const Mark& mark) { return mark.when.from < limit; });
    const size_t end = beyond - marks_.begin();
    const Bucket bucket{first, std::min(axis.column(reach_[end - 1]), axis.width - 1),
                        before_[end] - before_[at]};
    if (buckets.empty() || bucket.first > buckets.back().last + gap) {
      buckets.push_back(bucket);
    } else {
      buckets.back().last = bucket.last;
      buckets.back().count += bucket.count;
    }
    at = end;
  }
  return buckets;
}

const Mark* Track::touching(const Interval& when) const {
  const size_t at = first_reaching(when.from);
  return at < marks_.size() && marks_[at].when.from <= when.to ? &marks_[at] : nullptr;
}

const Mark* Track::next(Time time, bool forward) const {
  const auto found = std::ranges::partition_point(
      marks_, [&](const Mark& mark) { return forward ? mark.when.from <= time : mark.when.from < time; });
  if (forward) return found == marks_.end() ? nullptr : &*found;
  return found == marks_.begin() ? nullptr : &*std::prev(found);
}

float Throughput::within(const Interval& when) const {
  if (when.to < start) return 0;
  float highest = 0;
  const Duration last = std::min((when.to - start) / step, std::ssize(rates) - 1);
  for (Duration cell = std::max<Duration>((when.from - start) / step, 0); cell <= last; ++cell) {
    highest = std::max(highest, rates[cell]);
  }
  return highest;
}

void add_lanes(Scene& scene) {
  const Analysis& analysis = *scene.analysis;
  std::vector<Lane> lanes;
  for (PlaceId place = 0; place < analysis.places.size(); ++place)
    lanes.push_back(lane_of_place(scene, place));
  Lane elsewhere{.title = "Elsewhere", .subtitle = "tied to no point"};

  // A place has a lane if it holds something; so has a point whose QP does.
  std::vector<bool> used(lanes.size());
  std::vector<bool> used_unfiltered(lanes.size());
  const auto use = [&](std::vector<bool>& marks, PlaceId place) {
    marks[place] = marks[analysis.places[place].point] = true;
  };
  const Throughput grid = throughput_grid(scene);
  for (const StreamId stream : scene.streams) {
    for (const analyzer::Row& row : rows_of(analysis, stream)) {
      if (lanes[row.place].throughput.rates.empty()) lanes[row.place].throughput = grid;
      add_row(lanes[row.place], row, scene.index_of(row));
      lanes[row.place].timing.add(analysis.streams[stream], row);
      use(used, row.place);
    }
  }
  for (const uint32_t id : scene.events) {
    const analyzer::TimelineEvent& event = analysis.timeline[id];
    Lane& lane = event.point ? lanes[*event.point] : elsewhere;
    lane[layer_of(event.effect)].add({{event.time, event.time}, 1, 0, id});
    if (event.point) use(used, *event.point);
  }
  for (uint32_t id = 0;
       analysis.state<analyzer::QosState>() && id < analysis.state<analyzer::QosState>()->backpressure.size();
       ++id) {
    const analyzer::Backpressure& pressure = analysis.state<analyzer::QosState>()->backpressure[id];
    (pressure.point ? lanes[*pressure.point] : elsewhere)[Layer::pause].add(
        {pressure.when, pressure.count, 0, id});
    if (pressure.point) use(used, *pressure.point), use(used_unfiltered, *pressure.point);
  }
  for (const analyzer::Row& row : analysis.rows) use(used_unfiltered, row.place);
  for (const analyzer::TimelineEvent& event : analysis.timeline) {
    if (event.point) use(used_unfiltered, *event.point);
  }
  for (PlaceId place = 0; place < analysis.points.size() && place < lanes.size(); ++place) {
    if (!analysis.places[place].watched.empty()) used[place] = used_unfiltered[place] = true;
  }

  scene.hidden_lanes = std::ranges::count(used_unfiltered, true);
  for (size_t fold = 0; fold < scene.folds.points.size(); ++fold) {
    std::vector<Lane> own;
    for (const PointId point : scene.folds.points[fold]) {
      for (const PlaceId place : scene.places_at(point)) {
        if (used[place]) own.push_back(std::move(lanes[place]));
      }
    }
    scene.hidden_lanes -= own.size();
    if (scene.folds.points[fold].size() > 1 && !own.empty()) {
      for (Lane& lane : own) lane.fold = fold;
      scene.lanes.push_back(lane_of_fold(scene, fold, own));
    }
    std::ranges::move(own, std::back_inserter(scene.lanes));
  }
  if (!std::ranges::all_of(elsewhere.tracks, &Track::empty)) scene.lanes.push_back(std::move(elsewhere));
  for (Lane& lane : scene.lanes) {
    for (Track& track : lane.tracks) track.index();
  }
}

std::string full_name(const Scene& scene, const Lane& lane) {
  if (lane.heads_fold) return printable(short_points_text(*scene.analysis, scene.folds.points[*lane.fold]));
  return lane.place ? printable(scene.analysis->place_name(*lane.place)) : lane.title;
}

std::string describe(const Scene& scene, const Lane& lane, const Interval& when) {
  std::string text = fmt::format("{}{} at {}", lane.heads_fold ? "Any of " : "", full_name(scene, lane),
                                 scene.time_text(when.from + (when.to - when.from) / 2));
  for (size_t layer = kLayers; layer-- > 0;) {
    if (const Mark* mark = lane.tracks[layer].touching(when)) {
      text += '\n' + describe_mark(scene, static_cast<Layer>(layer), *mark);
    }
  }
  if (const float rate = lane.throughput.within(when); rate > 0)
    text += "\nThroughput " + analyzer::throughput_text(rate);
  return text + lane.timing.describe(when);
}

std::string place_title(const Scene& scene, PlaceId id) {
  const analyzer::Place& place = scene.analysis->places[id];
  if (place.kind == PlaceKind::wire) return "wire";
  if (place.kind == PlaceKind::mirror) return "mirror QP";
  if (place.kind == PlaceKind::socket) return "socket " + printable(place.binding);
  const std::string name = place.qpn ? fmt::format("QP {}", *place.qpn) : "socket";
  return place.kind == PlaceKind::sending ? name + " sends" : name;
}

std::string place_process(const Scene& scene, PlaceId id) {
  const analyzer::Place& place = scene.analysis->places[id];
  return analyzer::process_text(printable(place.process), place.pid);
}

}  // namespace mcscope::gui
