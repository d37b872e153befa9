#include "gui/models/scene.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/engine.hpp"
#include "analyzer/frames/journey.hpp"
#include "analyzer/overview/narrowing.hpp"
#include "base/text.hpp"

namespace mcscope::gui {
namespace {

using analyzer::Outcome;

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
  // The messages of one that knows its streams tell better.
  scene.incidents = indexes_where(analysis.incidents, [&](const analyzer::Incident& incident) {
    return !incident.streams.empty() || filter.admits_time(incident.when.value_or(Interval{}));
  });
  std::erase_if(scene.points, std::not_fn(point));
  if (filter.point) scene.absent_hosts.clear();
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
  std::vector<analyzer::Row*> at_place(scene.analysis->places.size());
  for (const analyzer::Row& row : rows_of(*scene.analysis, stream)) {
    // A socket's counts do not say which messages they are of.
    if (scene.analysis->places[row.place].kind == analyzer::PlaceKind::socket) continue;
    at_place[row.place] = &(scene.recounted[scene.index_of(row)] = {});
  }
  std::vector<analyzer::MessageSet::Range> within;
  analyzer::for_each_message(*scene.analysis, stream, [&](const analyzer::MessageRecord& message) {
    if (!scene.filter.admits_time({message.time, message.time})) return !cancel;
    if (within.empty() || within.back().end != message.index)
      within.push_back({message.index, message.index});
    ++within.back().end;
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
  scene.messages[stream] = analyzer::MessageSet(std::move(within));
}

void count_rows(Scene& scene, const std::atomic<bool>& cancel) {
  const Analysis& analysis = *scene.analysis;
  if (!scene.filter.time) return;
  scene.messages.resize(analysis.streams.size());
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

}  // namespace

bool Filter::admits_group(const Gid& mgid) const {
  return !group || stands_for(mgid, *group) || stands_for(*group, mgid);
}

std::span<const PlaceId> Scene::places_at(PointId point) const {
  const auto order = [&](PlaceId place) { return analysis->places[place].point; };
  const auto first = std::ranges::lower_bound(places, point, {}, order);
  const auto end = std::ranges::upper_bound(places, point, {}, order);
  return {first, end};
}

std::optional<size_t> Scene::row_at(StreamId stream, PlaceId place) const {
  for (const analyzer::Row& row : rows_at(*analysis, stream, analysis->places[place].point)) {
    if (row.place == place) return index_of(row);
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

std::string Scene::no_streams_text() const {
  return analysis->streams.empty() ? "These inputs hold no multicast data packets or completions. "
                                     "Joins and routes are under Groups and fabric."
                                   : "The filter hides every stream.";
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
                    const std::vector<std::string>& hosts, const std::atomic<bool>& cancel) {
  auto scene = std::make_shared<Scene>(Scene{analyzer::whole_scope(*analysis, hosts)});
  scene->analysis = std::move(analysis);
  scene->filter = filter;
  scene->hosts = hosts;
  if (!can_count(*scene->analysis, filter)) scene->filter.time.reset();
  scene->extent = extent_of(*scene->analysis);
  choose_items(*scene);
  count_rows(*scene, cancel);
  if (!scene->filter.empty()) narrow_faults(*scene->analysis, *scene);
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

std::string seconds_text(Duration duration, int decimals) {
  const Duration length = std::abs(duration);
  const std::string fraction = fmt::format(".{:09}", length % kSecond).substr(0, decimals ? decimals + 1 : 0);
  return fmt::format("{}{}{} s", duration < 0 ? "-" : "", length / kSecond, fraction);
}

}  // namespace mcscope::gui
