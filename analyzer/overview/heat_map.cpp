#include "analyzer/overview/heat_map.hpp"

#include <cmath>

#include "analyzer/domains/qos/state/speed.hpp"

namespace mcscope::analyzer {
namespace {

using Line = HeatMap::Line;
using Amounts = std::array<double, HeatMap::kColumns>;

Interval common_part(const Interval& one, const Interval& other) {
  return {std::max(one.from, other.from), std::min(one.to, other.to)};
}

void keep_worst(Line& line, const Line& other) {
  for (size_t column = 0; column < line.size(); ++column)
    line[column] = std::max(line[column], other[column]);
}

// Paints one stream's rows.
class RowPainter {
 public:
  using FindingTimes = std::map<std::pair<PointId, Code>, Interval>;

  RowPainter(const HeatMap& map, const Analysis& analysis, const Stream& stream, const FindingTimes& times)
      : map_(map), analysis_(analysis), stream_(stream), times_(times) {
    for (size_t step = 0; step < stream.throughput.steps.size(); ++step)
      spread(sent_, interval_of(stream.throughput, step), stream.throughput.steps[step].messages);
  }

  Line paint(const Row& row) {
    line_ = {};
    for (size_t step = 0; step < row.throughput.steps.size(); ++step) {
      if (row.throughput.steps[step].messages != 0) raise(interval_of(row.throughput, step), Heat::received);
    }
    if (row.received == row.sent && row.spans.empty() && analysis_.places[row.place].blind.empty())
      return line_;
    lost_ = {};
    uint64_t dated_unknown = 0;
    // A step is longer than a column, so the spans know better when it was no member.
    for (const Span& span : row.spans) {
      if (span.outcome != Outcome::not_member) continue;
      const auto [first, end] = map_.columns_of(span.when);
      for (size_t column = first; column < end; ++column) {
        if (span.stretches == 1 || line_[column] == Heat::idle) line_[column] = Heat::not_member;
      }
    }
    for (const Span& span : row.spans) {
      if (span.outcome == Outcome::missing) add_loss(span);
      if (span.outcome == Outcome::duplicated) raise(span.when, Heat::duplicated);
      if (span.outcome == Outcome::reordered) raise(span.when, Heat::reordered);
      if (span.outcome == Outcome::unknown) raise(span.when, Heat::unknown), dated_unknown += span.messages;
    }
    for (const BlindInterval& blind : analysis_.places[row.place].blind) raise(blind.when, Heat::unknown);
    // A place that turned up late has no span for what came before.
    for (size_t column = 0; row.unknown > dated_unknown && column < line_.size(); ++column) {
      if (sent_[column] > 0 && line_[column] == Heat::idle) line_[column] = Heat::unknown;
    }
    paint_losses();
    fill_empty_steps(row);
    return line_;
  }

  // A socket's counts do not say which messages they are of. Its own losses lie within their findings' time,
  // and the others are its port's.
  Line paint_socket(const Row& row, const Row* port) {
    line_ = {};
    lost_ = {};
    for (const auto& [cause, count] : row.causes) {
      if (port != nullptr && port->causes.contains(cause)) continue;
      const auto found = times_.find({analysis_.places[row.place].point, cause});
      const bool dated = found != times_.end() && found->second.overlaps(stream_.when);
      spread(lost_, dated ? found->second : stream_.when, count);
    }
    if (row.unknown > (port != nullptr ? port->unknown : 0) + row.sent / 10)
      raise(stream_.when, Heat::unknown);
    paint_losses();
    return line_;
  }

 private:
  void raise(const Interval& when, Heat heat) {
    const auto [first, end] = map_.columns_of(common_part(when, stream_.when));
    for (size_t column = first; column < end; ++column) line_[column] = std::max(line_[column], heat);
  }

  void spread(Amounts& amounts, Interval when, uint64_t messages) const {
    if (when.overlaps(stream_.when)) when = common_part(when, stream_.when);
    const double each = std::min(1.0, static_cast<double>(map_.when().to - map_.when().from + 1) /
                                          HeatMap::kColumns / static_cast<double>(when.to - when.from + 1));
    const auto [first, end] = map_.columns_of(when);
    for (size_t column = first; column < end; ++column)
      amounts[column] += each * static_cast<double>(messages);
  }

  // However unevenly they were sent, none arrived within an unbroken run.
  void add_loss(const Span& span) {
    spread(lost_, span.when, span.messages);
    const auto [first, end] = map_.columns_of(span.when);
    for (size_t column = first + 1; span.stretches == 1 && column + 1 < end; ++column)
      lost_[column] = std::max(lost_[column], sent_[column]);
  }

  // What arrived fills its whole step, so what did not must too, or another place's arrivals would show
  // there.
  void fill_empty_steps(const Row& row) {
    const Line painted = line_;
    for (size_t step = 0; step < std::min(row.throughput.steps.size(), stream_.throughput.steps.size());
         ++step) {
      if (row.throughput.steps[step].messages != 0 || stream_.throughput.steps[step].messages == 0) continue;
      const auto [first, end] = map_.columns_of(common_part(interval_of(row.throughput, step), stream_.when));
      if (first == end) continue;
      const Heat worst = *std::max_element(painted.begin() + first, painted.begin() + end);
      std::replace(line_.begin() + first, line_.begin() + end, Heat::idle,
                   worst == Heat::received ? Heat::idle : worst);
    }
  }

  void paint_losses() {
    for (size_t column = 0; column < line_.size(); ++column) {
      if (lost_[column] == 0) continue;
      line_[column] = lost_[column] * 2 >= sent_[column]    ? Heat::most_missing
                      : lost_[column] * 20 >= sent_[column] ? Heat::some_missing
                                                            : Heat::few_missing;
    }
  }

  const HeatMap& map_;
  const Analysis& analysis_;
  const Stream& stream_;
  const FindingTimes& times_;
  Amounts sent_{};
  Amounts lost_{};
  Line line_{};
};

// That a point saw nothing means something only while it was recording.
Line line_without_rows(const HeatMap& map, const Place& wire) {
  Line line;
  line.fill(Heat::unknown);
  const auto fill = [&](const Interval& when, Heat heat) {
    const auto [first, end] = map.columns_of(when);
    std::fill(line.begin() + first, line.begin() + end, heat);
  };
  for (const Interval& watched : wire.watched) fill(watched, Heat::not_member);
  for (const BlindInterval& blind : wire.blind) fill(blind.when, Heat::unknown);
  return line;
}

}  // namespace

std::string_view name_of(Heat heat) {
  return std::array{
      "nothing sent", "no member, or saw none", "received",          "unknown",     "reordered",
      "duplicated",   "under 5% missing",       "under 50% missing", "most missing"}[static_cast<size_t>(
      heat)];
}

HeatMap::HeatMap(const Analysis& analysis, const Scope& scope, std::span<const StreamId> streams,
                 const Folds& folds)
    : when_{kForever, kAlways}, lines_(analysis.points.size()) {
  for (const StreamId stream : streams) when_ = when_.with(analysis.streams[stream].when);
  if (when_.overlaps(scope.when)) when_ = common_part(when_, scope.when);
  if (when_.from > when_.to) when_ = {0, 0};
  RowPainter::FindingTimes times;
  for (const Finding& finding : analysis.findings) {
    if (!finding.point || !finding.when) continue;
    Interval& when = times.try_emplace({*finding.point, finding.code}, *finding.when).first->second;
    when = when.with(*finding.when);
  }
  for (const StreamId stream : streams) {
    RowPainter painter(*this, analysis, analysis.streams[stream], times);
    const Row* port = nullptr;
    for (const Row& row : rows_of(analysis, stream)) {
      const Place& place = analysis.places[row.place];
      if (port != nullptr && analysis.places[port->place].point != place.point) port = nullptr;
      if (port == nullptr && place.kind != PlaceKind::socket) port = &row;
      if (is_leaving(analysis, row) && faults_of(scope.figures_of(analysis, row)) == 0) continue;
      keep_worst(lines_[place.point],
                 place.kind == PlaceKind::socket ? painter.paint_socket(row, port) : painter.paint(row));
    }
  }
  for (const PointId point : scope.points) {
    const PointResult& result = folds.results[point];
    if (!result.receives && result.sends) continue;
    if (!result.receives) lines_[point] = line_without_rows(*this, analysis.places[point]);
    if (!result.compared) std::ranges::replace(lines_[point], Heat::received, Heat::unknown);
    for (const Heat heat : lines_[point]) held_[static_cast<size_t>(heat)] = true;
  }
  if (!scope.absent_hosts.empty()) held_[static_cast<size_t>(Heat::unknown)] = true;
}

Interval HeatMap::time_of(size_t column) const {
  const auto start = [&](size_t of) {
    return when_.from + static_cast<Duration>(static_cast<double>(when_.to - when_.from + 1) *
                                              static_cast<double>(of) / kColumns);
  };
  return {start(column), std::max(start(column), start(column + 1) - 1)};
}

std::pair<size_t, size_t> HeatMap::columns_of(const Interval& when) const {
  const Interval part = common_part(when, when_);
  if (part.from > part.to) return {0, 0};
  const double scale = kColumns / static_cast<double>(when_.to - when_.from + 1);
  const size_t first =
      std::min(static_cast<size_t>(static_cast<double>(part.from - when_.from) * scale), kColumns - 1);
  const auto end = static_cast<size_t>(std::ceil(static_cast<double>(part.to + 1 - when_.from) * scale));
  return {first, std::clamp(end, first + 1, kColumns)};
}

std::span<const PointId> HeatMap::points_in_line(std::span<const PointId> points, size_t most, size_t line) {
  const size_t lines = std::min(points.size(), most);
  const size_t first = line * points.size() / lines;
  return points.subspan(first, (line + 1) * points.size() / lines - first);
}

std::vector<Line> HeatMap::band(std::span<const PointId> points, size_t most) const {
  std::vector<Line> lines(std::min(points.size(), most));
  for (size_t line = 0; line < lines.size(); ++line) {
    for (const PointId point : points_in_line(points, most, line)) keep_worst(lines[line], lines_[point]);
  }
  return lines;
}

}  // namespace mcscope::analyzer
