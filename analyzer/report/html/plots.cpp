// Throughput, loss, membership and MLID use over time.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzer/domains/qos/state/qos.hpp"
#include "analyzer/domains/qos/state/speed.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"
#include "analyzer/overview/summary.hpp"
#include "analyzer/report/html/chart.hpp"
#include "analyzer/report/html/parts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::html {
namespace {

constexpr size_t kMostFigures = 12;
constexpr size_t kMostLanes = 24;
constexpr size_t kMostSteps = 200;
// With fewer in a step, a plot shows how messages fell into steps rather than their rate.
constexpr uint64_t kMessagesPerStep = 20;
constexpr size_t kLeastSteps = 10;

using Bars = std::vector<Chart::Bar>;

std::string count_label(double value) { return grouped(static_cast<uint64_t>(std::llround(value))); }

Markup figure(const std::string& caption, const Chart& chart, const Markup& after = {}) {
  return element("figure", element("figcaption", caption) + chart.finish(caption) + after);
}

Interval padded(Interval when) {
  const Duration margin = (when.to - when.from) / 50;
  return {when.from, when.to + margin};
}

Chart::Line throughput_line(const Stream& stream, const Series& series, std::string style) {
  const size_t wanted = std::clamp<size_t>(stream.sent / kMessagesPerStep, kLeastSteps, kMostSteps);
  const size_t stride = std::max<size_t>(1, (series.steps.size() + wanted - 1) / wanted);
  Chart::Line line{.style = std::move(style), .until = stream.when.to};
  for (size_t first = 0; first < series.steps.size(); first += stride) {
    const auto steps = std::span(series.steps).subspan(first, std::min(stride, series.steps.size() - first));
    const Interval when{interval_of(series, first).from, interval_of(series, first + steps.size() - 1).to};
    // The stream ends within the last step, which would look slow.
    if (first != 0 && when.to > stream.when.to) break;
    uint64_t bytes = 0;
    for (const Series::Step& step : steps) bytes += step.bytes;
    line.levels.push_back({when.from, per_second(bytes, series) / static_cast<double>(steps.size())});
  }
  return line;
}

// A place, or the places of a fold.
struct LaneRows {
  std::string title;
  std::string name;              // in full
  std::vector<const Row*> rows;  // the worst first
};

std::vector<LaneRows> lanes_of(const Analysis& analysis, const Scope& scope, const Folds& folds,
                               StreamId id) {
  std::map<std::pair<size_t, PlaceId>, std::vector<const Row*>> by_lane;
  for (const Row& row : rows_of(analysis, id)) {
    const size_t fold = folds.results[analysis.places[row.place].point].fold;
    by_lane[{fold, folds.points[fold].size() == 1 ? row.place : 0}].push_back(&row);
  }
  std::vector<LaneRows> lanes;
  for (auto& [key, rows] : by_lane) {
    std::ranges::stable_sort(rows, std::greater(),
                             [&](const Row* row) { return badness_of(scope.figures_of(analysis, *row)); });
    std::set<PointId> points;
    for (const Row* row : rows) points.insert(analysis.places[row->place].point);
    const auto text_with = [&, &own = rows](const Labels& labels) {
      return own.size() == 1 ? place_label(analysis, own[0]->place, labels)
                             : short_points_text(analysis, {points.begin(), points.end()}, labels);
    };
    lanes.push_back({text_with(scope.labels), text_with({}), std::move(rows)});
  }
  return lanes;
}

// The first row's traffic, and what went wrong in any.
Bars lane_bars(const Analysis& analysis, const std::vector<const Row*>& rows) {
  const Row& first = *rows.front();
  Bars bars;
  for (const Membership& membership : first.memberships)
    bars.push_back({membership.when, "member", "member"});
  for (size_t step = 0; step < first.throughput.steps.size(); ++step) {
    if (first.throughput.steps[step].messages == 0) continue;
    const Interval when = interval_of(first.throughput, step);
    if (bars.empty() || bars.back().style != "received" || bars.back().when.to + 1 != when.from)
      bars.push_back({when, "received", "received"});
    bars.back().when.to = when.to;
  }
  for (const Row* row : rows) {
    for (const BlindInterval& blind : analysis.places[row->place].blind)
      bars.push_back({blind.when, "unknown", blind.reason});
  }
  for (const Outcome outcome : {Outcome::unknown, Outcome::duplicated, Outcome::missing}) {
    for (const Row* row : rows) {
      for (const Span& span : row->spans) {
        if (span.outcome != outcome) continue;
        bars.push_back({span.when, std::string(name_of(outcome)),
                        fmt::format("{} {}: {}", grouped(span.messages), name_of(outcome), span.cause)});
      }
    }
  }
  return bars;
}

Markup stream_figure(const Analysis& analysis, const Scope& scope, const Folds& folds, StreamId id) {
  const Stream& stream = analysis.streams[id];
  std::vector<LaneRows> lanes = lanes_of(analysis, scope, folds, id);
  const size_t all_lanes = lanes.size();
  lanes.resize(std::min(all_lanes, kMostLanes));
  const Row* lossiest = nullptr;
  for (const Row& row : rows_of(analysis, id)) {
    if (row.missing > (lossiest == nullptr ? 0 : lossiest->missing)) lossiest = &row;
  }

  Chart chart(padded(stream.when));
  std::vector<Chart::Line> lines;
  if (lossiest != nullptr) lines.push_back(throughput_line(stream, lossiest->throughput, "missing"));
  lines.push_back(throughput_line(stream, stream.throughput, "received"));
  chart.add_plot("throughput", lines, throughput_text);
  const Markup worst =
      lossiest == nullptr
          ? Markup()
          : styled("p", "note", "The red line is what reached " + analysis.place_name(lossiest->place) + ".");

  const Markup timing = add_timing_plots(analysis, id, chart);

  for (const LaneRows& lane : lanes) chart.add_lane(lane.title, lane_bars(analysis, lane.rows), lane.name);
  std::map<std::string, Bars> held_up;
  for (const Backpressure& pressure : analysis.state<QosState>()
                                          ? std::span(analysis.state<QosState>()->backpressure)
                                          : std::span<const Backpressure>()) {
    if (!pressure.when.overlaps(stream.when) ||
        (held_up.size() >= kMostLanes && !held_up.contains(pressure.port)))
      continue;
    held_up[pressure.port].push_back({pressure.when, "paused", backpressure_text(pressure)});
  }
  for (const auto& [port, bars] : held_up) chart.add_lane(port + " flow control", bars);
  return figure(sender_text(stream) + " to " + group_text(stream), chart,
                worst + timing + omitted(all_lanes, lanes.size(), "lane"));
}

Markup mlid_figure(const SubnetState& fabric) {
  if (fabric.mlids_in_use.changes.empty()) return {};
  Chart::Line used{.style = "received"};
  const Duration resolution = (fabric.when.to - fabric.when.from) / 1000;
  uint32_t most = 0;
  for (const auto& change : fabric.mlids_in_use.changes) {
    const Time time = std::max(change.time, fabric.when.from);
    // Of the changes within a pixel, the last is kept, and any that sets a record.
    if (!used.levels.empty() && time - used.levels.back().from <= resolution &&
        (change.value > most || used.levels.back().value < most)) {
      used.levels.back().value = change.value;
    } else {
      used.levels.push_back({time, static_cast<double>(change.value)});
    }
    most = std::max(most, change.value);
  }
  std::vector<Chart::Line> lines = {used};
  std::string caption = fmt::format("MLIDs in use: at most {}", grouped(most));
  if (const auto pool = pool_size(fabric)) {
    caption += fmt::format(" of {}", grouped(*pool));
    if (most * 4 >= *pool) lines.push_back({"limit", {{fabric.when.from, static_cast<double>(*pool)}}});
  }
  Chart chart(padded(fabric.when));
  chart.add_plot("MLIDs", lines, count_label);
  Bars refused;
  for (const auto& [transaction, refusal] : fabric.refusals) {
    const Time time = fabric.transactions[transaction].join.time;
    refused.push_back({{time, time}, "missing", refusal.reason});
  }
  if (!refused.empty()) chart.add_lane("joins refused", refused);
  return figure(caption, chart);
}

Markup group_figure(const SubnetState& fabric, GroupId id) {
  const FabricGroup& group = fabric.groups[id];
  std::map<Gid, Bars> lanes;
  for (const MemberPeriod& period : group.periods) {
    lanes[period.gid].push_back({period.when, period.receives() ? "member" : "unknown",
                                 fmt::format("join state {}", period.join_state)});
  }
  for (const Outage& outage : fabric.outages) {
    if (outage.group == id)
      lanes[outage.gid].push_back({outage.when, "missing", std::string(outage.code.text())});
  }
  Chart chart(padded(fabric.when));
  size_t shown = 0;
  for (const bool with_outage : {true, false}) {
    for (const auto& [gid, bars] : lanes) {
      if ((bars.back().style == "missing") != with_outage || shown == kMostLanes) continue;
      chart.add_lane(fabric.name_of(gid), bars);
      ++shown;
    }
  }
  return figure("Members of " + group_text(group.mgid), chart, omitted(lanes.size(), shown, "member"));
}

}  // namespace

Markup stream_plots(const Analysis& analysis, const Scope& scope, const Folds& folds) {
  const std::vector<StreamId> streams = notable_streams(analysis, kMostFigures);
  if (streams.empty()) return {};
  Markup all = legend({{"received", "received"},
                       {"member", "member, nothing arrived"},
                       {"missing", "missing"},
                       {"duplicated", "duplicated"},
                       {"unknown", "not recorded"},
                       {"paused", "held up"}});
  for (const StreamId stream : streams) all += stream_figure(analysis, scope, folds, stream);
  return all + omitted(analysis.streams.size(), streams.size(), "stream");
}

Markup subnet_plots(const Analysis& analysis) {
  // Text has no times.
  if (!analysis.fabric || analysis.fabric->when.from >= analysis.fabric->when.to) return {};
  const SubnetState& fabric = *analysis.state<SubnetState>();
  std::vector<std::pair<bool, size_t>> ranks;
  std::vector<GroupId> groups;
  for (const FabricGroup& group : fabric.groups) {
    const bool named = std::ranges::any_of(
        analysis.findings, [&](const Finding& finding) { return finding.mgid == group.mgid; });
    if (named || !group.periods.empty()) groups.push_back(static_cast<GroupId>(ranks.size()));
    ranks.emplace_back(named, group.periods.size());
  }
  const size_t all_groups = groups.size();
  std::ranges::stable_sort(groups, std::greater(), [&](GroupId id) { return ranks[id]; });
  groups.resize(std::min(groups.size(), kMostFigures / 2));

  Markup all = mlid_figure(fabric);
  if (!groups.empty())
    all +=
        legend({{"member", "member"}, {"unknown", "send-only"}, {"missing", "wanted it, and was no member"}});
  for (const GroupId group : groups) all += group_figure(fabric, group);
  return all + omitted(all_groups, groups.size(), "group");
}

}  // namespace mcscope::analyzer::html
