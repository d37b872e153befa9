// Points against time: the worst that befell each point's messages in each of a few hundred steps.
#pragma once

#include "analyzer/overview/folds.hpp"

namespace mcscope::analyzer {

// Where several fall into one cell, the last of these shows. So nothing that was received hides an unknown.
enum class Heat : uint8_t {
  idle,  // nothing was sent
  not_member,
  received,
  unknown,
  reordered,
  duplicated,
  few_missing,
  some_missing,
  most_missing,
};
constexpr size_t kHeats = static_cast<size_t>(Heat::most_missing) + 1;
// For a legend.
std::string_view name_of(Heat heat);

class HeatMap {
 public:
  static constexpr size_t kColumns = 200;
  using Line = std::array<Heat, kColumns>;

  HeatMap() = default;
  // It spans the streams' time, as far as that lies in the scope.
  HeatMap(const Analysis& analysis, const Scope& scope, std::span<const StreamId> streams,
          const Folds& folds);

  const Interval& when() const { return when_; }
  Interval time_of(size_t column) const;
  // The first and one past the last; they are equal for a time outside the map.
  std::pair<size_t, size_t> columns_of(const Interval& when) const;
  const Line& line_of(PointId point) const { return lines_[point]; }
  bool holds(Heat heat) const { return held_[static_cast<size_t>(heat)]; }

  // The points in at most `most` lines. Neighbours that share a line show the worst of them.
  std::vector<Line> band(std::span<const PointId> points, size_t most) const;
  // Those that share one line of a band.
  static std::span<const PointId> points_in_line(std::span<const PointId> points, size_t most, size_t line);

 private:
  Interval when_{0, 0};
  std::vector<Line> lines_;  // by point
  std::array<bool, kHeats> held_{};
};

}  // namespace mcscope::analyzer
