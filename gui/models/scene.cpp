#include "gui/models/scene.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "analyzer/engine.hpp"
#include "analyzer/frames/journey.hpp"
#include "base/text.hpp"

namespace mcscope::gui {
namespace {

using analyzer::Outcome;

bool same_group(const Gid& one, const Gid& other) { return stands_for(one, other) || stands_for(other, one); }

bool is_fault(Outcome outcome) {
  return outcome == Outcome::missing || outcome == Outcome::duplicated || outcome == Outcome::reordered;
}

Interval extent_of(const Analysis& analysis) {
  Interval extent{kForever, kAlways};
  const auto include = [&](const Interval& when) {
    for (const Time time : {when.from, when.to}) {
      if (time > kAlways && time < kForever) extent = extent.with({time, time});
    }
  };
  include(analysis.when);
  for (const auto& stream : analysis.streams) include(stream.when);
  for (const auto& event : analysis.timeline) include({event.time, event.time});
  return extent.from <= extent.to ? extent : Interval{0, 0};
}

template <class Item, class Predicate>
std::vector<uint32_t> indexes_where(const std::vector<Item>& items, const Predicate& wanted) {
  std::vector<uint32_t> indexes;
  for (uint32_t index = 0; index < items.size(); ++index) {
    if (wanted(items[index])) indexes.push_back(index);
  }
  return indexes;
}

void choose_items(Scene& scene) {
  const Analysis& analysis = *scene.analysis;
  const Filter& filter = scene.filter;
  scene.streams = indexes_where(analysis.streams, [&](const analyzer::Stream& stream) {
    return filter.admits_group(stream.mgid) && filter.admits_time(stream.when) &&
           (!filter.sender || *filter.sender == Sender::of(stream));
  });
  std::set<Gid> sent_to;
  for (const auto& stream : analysis.streams) {
    if (filter.sender == Sender::of(stream)) sent_to.insert({stream.mgid, stream.group});
  }

  // What names no group, point or time concerns them all.
  const auto group = [&](const std::optional<Gid>& mgid) {
    return !mgid || (filter.admits_group(*mgid) && (!filter.sender || sent_to.contains(*mgid)));
  };
  const auto point = [&](std::optional<PointId> id) {
    return !id || filter.admits_point(analysis.points[*id].name);
  };
  scene.findings = indexes_where(analysis.findings, [&](const analyzer::Finding& finding) {
    return group(finding.mgid) && point(finding.point) &&
           filter.admits_time(finding.when.value_or(Interval{}));
  });
  scene.incidents = indexes_where(analysis.incidents, [&](const analyzer::Incident& incident) {
    return filter.admits_time(incident.when.value_or(Interval{})) &&
           std::ranges::any_of(incident.findings,
                               [&](size_t id) { return std::ranges::binary_search(scene.findings, id); });
  });
  std::erase_if(scene.points, std::not_fn(point));
  if (filter.time) scene.when = {filter.time->first, filter.time->second};
  scene.groups =
      indexes_where(analysis.groups, [&](const analyzer::Group& each) { return group(each.mgid); });
  scene.events = indexes_where(analysis.timeline, [&](const analyzer::TimelineEvent& event) {
    return group(event.mgid) && point(event.point) && filter.admits_time({event.time, event.time});
  });
  scene.joins = indexes_where(analysis.joins, [&](const analyzer::Join& join) {
    if (!group(join.mgid) || !filter.admits_time({join.time, join.time})) return false;
    if (!filter.point) return true;
    if (const auto owner = analysis.owner_of(join.gid)) return point(owner);
    if (join.request.input >= analysis.inputs.size()) return false;
    return std::ranges::any_of(analysis.inputs[join.request.input].points, point);
  });
  scene.places =
      indexes_where(analysis.places, [&](const analyzer::Place& place) { return point(place.point); });
  std::ranges::stable_sort(scene.places, {}, [&](PlaceId place) { return analysis.places[place].point; });
}

void recount(Scene& scene, StreamId stream, const std::atomic<bool>& cancel) {
  const uint32_t first = scene.first_row[stream];
  const uint32_t end = scene.first_row[stream + 1];
  std::vector<analyzer::Row*> at_place(scene.analysis->places.size());
  for (uint32_t row = first; row < end; ++row) {
    // A socket's counts do not say which messages they are of.
    if (scene.analysis->places[scene.analysis->rows[row].place].kind == analyzer::PlaceKind::socket) continue;
    scene.recounted[row] = {};
    at_place[scene.analysis->rows[row].place] = &scene.recounted[row];
  }
  analyzer::for_each_message(*scene.analysis, stream, [&](const analyzer::MessageRecord& message) {
    if (!scene.filter.admits_time({message.time, message.time})) return !cancel;
    for (const auto& at : message.places) {
      analyzer::Row* counts = at_place[at.place];
      if (!counts) continue;
      ++counts->sent;
      counts->received += at.outcome == Outcome::received;
      counts->missing += at.outcome == Outcome::missing;
      counts->not_member += at.outcome == Outcome::not_member;
      counts->unknown += at.outcome == Outcome::unknown;
      counts->duplicated += at.extra_copies.size();
      counts->reordered += at.reordered;
    }
    return !cancel;
  });
  if (cancel) throw analyzer::Cancelled();
}

void count_rows(Scene& scene, const std::atomic<bool>& cancel) {
  const Analysis& analysis = *scene.analysis;
  scene.first_row.assign(analysis.streams.size() + 1, 0);
  for (const analyzer::Row& row : analysis.rows) ++scene.first_row[row.stream + 1];
  std::partial_sum(scene.first_row.begin(), scene.first_row.end(), scene.first_row.begin());
  if (!scene.filter.time) return;
  scene.recounted.resize(analysis.rows.size());
  for (size_t row = 0; row < analysis.rows.size(); ++row)
    add_figures(scene.recounted[row], analysis.rows[row]);
  for (const StreamId stream : scene.streams) recount(scene, stream, cancel);
}

void list_choices(Scene& scene) {
  std::set<Gid> groups;
  std::map<Sender, std::string> senders;
  for (const auto& group : scene.analysis->groups) groups.insert(group.mgid);
  for (const auto& join : scene.analysis->joins) groups.insert(join.mgid);
  for (const auto& stream : scene.analysis->streams) {
    groups.insert(stream.mgid);
    senders.try_emplace(Sender::of(stream), analyzer::sender_text(stream));
  }
  for (const Gid& group : groups) scene.all_groups.emplace_back(group, group_text(group));
  scene.all_senders.assign(senders.begin(), senders.end());
}

std::span<const analyzer::Row> rows_at(const Analysis& analysis, StreamId stream, PointId point) {
  const auto order = [&](const analyzer::Row& row) {
    return std::pair(row.stream, analysis.places[row.place].point);
  };
  const auto first = std::ranges::lower_bound(analysis.rows, std::pair(stream, point), {}, order);
  const auto end = std::ranges::upper_bound(analysis.rows, std::pair(stream, point), {}, order);
  return {first, end};
}

template <class Item, class Key>
std::optional<uint32_t> index_by_key(const std::vector<Item>& items, const Item& like, const Key& key) {
  const auto found = std::ranges::find(items, key(like), key);
  if (found == items.end()) return std::nullopt;
  return static_cast<uint32_t>(found - items.begin());
}

}  // namespace

bool Filter::admits_group(const Gid& mgid) const { return !group || same_group(mgid, *group); }

std::span<const PlaceId> Scene::places_at(PointId point) const {
  const auto order = [&](PlaceId place) { return analysis->places[place].point; };
  const auto first = std::ranges::lower_bound(places, point, {}, order);
  const auto end = std::ranges::upper_bound(places, point, {}, order);
  return {first, end};
}

std::optional<size_t> Scene::row_at(StreamId stream, PlaceId place) const {
  for (const analyzer::Row& row : rows_at(*analysis, stream, analysis->places[place].point)) {
    if (row.place == place) return &row - analysis->rows.data();
  }
  return std::nullopt;
}

std::string Scene::time_text(Time time) const { return seconds_text(time - extent.from, 6); }

std::string Scene::input_name(InputId input) const {
  if (input >= analysis->inputs.size()) return {};
  const std::string& path = analysis->inputs[input].path;
  const std::string name = path.substr(path.rfind('/') + 1);
  const auto namesakes = std::ranges::count_if(analysis->inputs, [&](const analyzer::Input& other) {
    return other.path == name || other.path.ends_with('/' + name);
  });
  return printable(namesakes > 1 ? path : name);
}

std::string Scene::frame_text(const FrameRef& frame) const {
  if (frame.frame == 0 || frame.input >= analysis->inputs.size()) return input_name(frame.input);
  const bool text = !analysis->inputs[frame.input].text_format.empty();
  return fmt::format("{} {} {}", input_name(frame.input), text ? "line" : "frame", frame.frame);
}

std::string Scene::stream_text(StreamId stream) const {
  const auto& shown = analysis->streams[stream];
  return analyzer::group_text(shown) + " from " + analyzer::sender_text(shown);
}

std::string Scene::forgotten_text() const {
  return "Before " + time_text(analysis->watermark) +
         ", only the counts and the faults are kept, and no single messages.";
}

std::string Scene::capture_loss() const {
  std::vector<std::string> losses;
  std::set<PointId> named;
  for (InputId id = 0; id < analysis->inputs.size(); ++id) {
    const analyzer::Input& input = analysis->inputs[id];
    if (const uint64_t drops = input.capture_drops.value_or(0)) {
      losses.push_back(input_name(id) + " dropped " + counted(drops, "packet"));
      named.insert(input.points.begin(), input.points.end());
    }
    if (input.cut_short) losses.push_back(input_name(id) + " is cut short");
  }
  for (const analyzer::Place& place : analysis->places) {
    if (place.blind.empty() || !named.insert(place.point).second) continue;
    losses.push_back(printable(analysis->points[place.point].name) + " was blind " +
                     counted(place.blind.size(), "time"));
  }
  return losses.empty() ? std::string() : listed(losses, 3);
}

ScenePtr make_scene(std::shared_ptr<const Analysis> analysis, const Filter& filter,
                    const std::atomic<bool>& cancel) {
  auto scene = std::make_shared<Scene>(Scene{analyzer::whole_scope(*analysis)});
  scene->analysis = std::move(analysis);
  scene->filter = filter;
  if (!can_count(*scene->analysis, filter)) scene->filter.time.reset();
  scene->extent = extent_of(*scene->analysis);
  choose_items(*scene);
  count_rows(*scene, cancel);
  list_choices(*scene);
  scene->folds = fold_points(*scene->analysis, *scene);
  scene->replication = replication_of(*scene->analysis, *scene);
  add_lanes(*scene);
  return scene;
}

const ScenePtr& empty_scene() {
  static const ScenePtr scene = make_scene(std::make_shared<Analysis>(), {});
  return scene;
}

Selection selection_of_span(const Scene& scene, size_t row, size_t span) {
  const analyzer::Row& owner = scene.analysis->rows[row];
  const analyzer::Span& chosen = owner.spans[span];
  Selection selection{.group = scene.analysis->streams[owner.stream].mgid,
                      .stream = owner.stream,
                      .place = owner.place,
                      .message = chosen.first_message,
                      .time = chosen.when.from};
  if (chosen.frame.frame != 0) selection.frame = chosen.frame;
  return selection;
}

Selection selection_of_finding(const Scene& scene, size_t index) {
  const Analysis& analysis = *scene.analysis;
  const analyzer::Finding& finding = analysis.findings[index];
  Selection selection{.group = finding.mgid, .place = finding.point};
  if (finding.when && finding.when->from > kAlways) selection.time = finding.when->from;
  for (size_t id = 0; finding.mgid && id < analysis.rows.size() && !selection.message; ++id) {
    const analyzer::Row& row = analysis.rows[id];
    const analyzer::Place& place = analysis.places[row.place];
    if (!same_group(analysis.streams[row.stream].mgid, *finding.mgid)) continue;
    if (!selection.stream) selection.stream = row.stream;
    if (finding.point.value_or(place.point) != place.point) continue;
    if (finding.qpn && place.qpn && finding.qpn != place.qpn) continue;
    const auto span = std::ranges::find(row.spans, finding.code, &analyzer::Span::cause);
    if (span != row.spans.end()) selection = selection_of_span(scene, id, span - row.spans.begin());
  }
  selection.finding = index;
  if (!finding.evidence.empty()) selection.frame = finding.evidence.front().at;
  return selection;
}

Selection selection_of_incident(const Scene& scene, size_t index) {
  const analyzer::Incident& incident = scene.analysis->incidents[index];
  const auto shown = std::ranges::find_if(
      incident.findings, [&](size_t id) { return std::ranges::binary_search(scene.findings, id); });
  const size_t finding = shown == incident.findings.end() ? incident.findings.front() : *shown;
  Selection selection = selection_of_finding(scene, finding);
  // The finding's first message may be another incident's.
  if (selection.place && !incident.evidence.empty()) {
    for (const StreamId stream : incident.streams) {
      const auto row = scene.row_at(stream, *selection.place);
      if (!row) continue;
      const auto& spans = scene.analysis->rows[*row].spans;
      const auto span = std::ranges::find(spans, incident.evidence.front().at, &analyzer::Span::frame);
      if (span != spans.end()) selection = selection_of_span(scene, *row, span - spans.begin());
    }
  }
  selection.finding = finding;
  selection.incident = index;
  return selection;
}

Selection selection_of_point(const Scene& scene, PointId point, const Interval& when) {
  const Analysis& analysis = *scene.analysis;
  constexpr std::array kWorstFirst{Outcome::missing, Outcome::duplicated, Outcome::reordered,
                                   Outcome::unknown};
  Selection selection{.place = point, .time = when.from};
  auto worst = kWorstFirst.end();
  for (const StreamId stream : scene.replication.streams) {
    for (const analyzer::Row& row : rows_at(analysis, stream, point)) {
      if (!selection.stream)
        selection = {
            .group = analysis.streams[stream].mgid, .stream = stream, .place = row.place, .time = when.from};
      for (size_t index = 0; index < row.spans.size(); ++index) {
        const analyzer::Span& span = row.spans[index];
        const auto rank = std::ranges::find(kWorstFirst, span.outcome);
        if (rank >= worst || !span.when.overlaps(when)) continue;
        worst = rank;
        selection = selection_of_span(scene, &row - analysis.rows.data(), index);
        // Well inside a long run, the message meant is the one at that time.
        if (span.when.from < when.from)
          selection = {.group = selection.group, .stream = stream, .place = row.place, .time = when.from};
      }
    }
  }
  return selection;
}

std::optional<analyzer::Finding> chosen_fault(const Analysis& analysis, const Selection& selection) {
  if (!selection.finding) return std::nullopt;
  analyzer::Finding fault = analysis.findings[*selection.finding];
  if (!selection.incident) return fault;
  const analyzer::Incident& incident = analysis.incidents[*selection.incident];
  fault.severity = incident.severity;
  fault.confidence = incident.confidence;
  fault.summary = incident.summary;
  fault.fix = incident.fix;
  fault.evidence = incident.evidence;
  fault.details = incident.details;
  return fault;
}

Selection carry_over(const Selection& selection, const Analysis& from, const Analysis& to) {
  Selection carried{.group = selection.group, .time = selection.time};
  if (selection.finding) {
    carried.finding = index_by_key(to.findings, from.findings[*selection.finding], [](const auto& finding) {
      return std::tie(finding.code, finding.mgid, finding.point, finding.gid, finding.qpn, finding.fault);
    });
  }
  if (selection.incident && carried.finding) {
    // A finding may belong to several, which then differ in size.
    const auto distance = [&](size_t id) {
      return std::abs(std::ssize(to.incidents[id].points) -
                      std::ssize(from.incidents[*selection.incident].points));
    };
    for (size_t id = 0; id < to.incidents.size(); ++id) {
      if (std::ranges::count(to.incidents[id].findings, *carried.finding) != 0 &&
          (!carried.incident || distance(id) < distance(*carried.incident)))
        carried.incident = id;
    }
  }
  if (selection.stream) {
    carried.stream = index_by_key(to.streams, from.streams[*selection.stream], [](const auto& stream) {
      return std::tuple(stream.group, stream.group_port, Sender::of(stream));
    });
    if (carried.stream) carried.message = selection.message;
  }
  for (PlaceId place = 0; selection.place && !carried.place && place < to.places.size(); ++place) {
    if (to.place_name(place) == from.place_name(*selection.place)) carried.place = place;
  }
  if (selection.frame && selection.frame->input < from.inputs.size()) {
    const auto input = index_by_key(to.inputs, from.inputs[selection.frame->input],
                                    [](const auto& each) { return std::string_view(each.path); });
    if (input) carried.frame = FrameRef{*input, selection.frame->frame};
  }
  return carried;
}

std::optional<uint64_t> next_fault(const Scene& scene, StreamId stream, std::optional<uint64_t> message,
                                   bool forward) {
  std::optional<uint64_t> best;
  for (size_t id = scene.first_row[stream]; id < scene.first_row[stream + 1]; ++id) {
    const analyzer::Row& row = scene.analysis->rows[id];
    if (!scene.filter.admits_point(scene.analysis->point_of(row.place).name)) continue;
    for (const analyzer::Span& span : row.spans) {
      const uint64_t start = span.first_message;
      if (!is_fault(span.outcome) || !scene.filter.admits_time(span.when)) continue;
      if (message && (forward ? start <= *message : start >= *message)) continue;
      if (!best || (forward ? start < *best : start > *best)) best = start;
      if (forward) break;
    }
  }
  return best;
}

std::string seconds_text(Duration duration, int decimals) {
  const Duration length = std::abs(duration);
  const std::string fraction = fmt::format(".{:09}", length % kSecond).substr(0, decimals ? decimals + 1 : 0);
  return fmt::format("{}{}{} s", duration < 0 ? "-" : "", length / kSecond, fraction);
}

}  // namespace mcscope::gui
