#include "analyzer/overview/scope.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "analyzer/attribute/coverage.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kLongestPointLabel = 16;
constexpr std::array kFigures{&Row::sent,    &Row::received,   &Row::missing,  &Row::not_member,
                              &Row::unknown, &Row::duplicated, &Row::reordered};

std::vector<uint32_t> all_indexes(size_t count) {
  std::vector<uint32_t> indexes(count);
  std::iota(indexes.begin(), indexes.end(), 0);
  return indexes;
}

}  // namespace

void add_figures(Row& sum, const Row& more) {
  for (const auto figure : kFigures) sum.*figure += more.*figure;
}

bool same_figures(const Row& one, const Row& other) {
  return std::ranges::all_of(kFigures, [&](auto figure) { return one.*figure == other.*figure; });
}

bool is_worse_place(const Row& later, const Row& earlier) {
  if (faults_of(earlier) != 0 && faults_of(later) == faults_of(earlier) && later.missing == earlier.missing)
    return false;
  return badness_of(later) > badness_of(earlier);
}

Outcome worst_outcome(const Row& row, bool compared) {
  if (row.missing != 0) return Outcome::missing;
  if (row.duplicated != 0) return Outcome::duplicated;
  if (row.reordered != 0) return Outcome::reordered;
  if (row.unknown != 0 || (row.received != 0 && !compared)) return Outcome::unknown;
  return row.received != 0 ? Outcome::received : Outcome::not_member;
}

const Row& Scope::worst_of(const Analysis& analysis, std::span<const Row> rows) const {
  const Row* worst = &rows.front();
  for (const Row& row : rows.subspan(1)) {
    if (is_worse_place(figures_of(analysis, row), figures_of(analysis, *worst))) worst = &row;
  }
  return *worst;
}

Scope whole_scope(const Analysis& analysis, const std::vector<std::string>& hosts) {
  std::set<std::string> absent(hosts.begin(), hosts.end());
  std::vector<std::string> names = hosts;
  for (const Point& point : analysis.points) absent.erase(names.emplace_back(point.name));
  return {all_indexes(analysis.streams.size()),
          all_indexes(analysis.points.size()),
          all_indexes(analysis.findings.size()),
          all_indexes(analysis.incidents.size()),
          analysis.window,
          {absent.begin(), absent.end()},
          Labels(names, kLongestPointLabel)};
}

std::span<const Row> rows_at(const Analysis& analysis, StreamId stream, PointId point) {
  const auto order = [&](const Row& row) { return std::pair(row.stream, analysis.places[row.place].point); };
  const auto first = std::ranges::lower_bound(analysis.rows, std::pair(stream, point), {}, order);
  const auto end = std::ranges::upper_bound(analysis.rows, std::pair(stream, point), {}, order);
  return {first, end};
}

bool is_leaving(const Analysis& analysis, const Row& row) {
  const Place& place = analysis.places[row.place];
  return place.kind == PlaceKind::sending ||
         (place.kind != PlaceKind::qp && place.kind != PlaceKind::socket &&
          analysis.streams[row.stream].sender_point == place.point);
}

bool is_compared(const Analysis& analysis, StreamId stream) {
  const auto saw_it_leave = [&](const Row& row) { return row.is_witness() && is_leaving(analysis, row); };
  return can_show_loss(analysis, stream) || std::ranges::any_of(rows_of(analysis, stream), saw_it_leave);
}

bool is_compared(const Analysis& analysis, const Row& row) {
  const PlaceKind kind = analysis.places[row.place].kind;
  return kind == PlaceKind::socket || (kind == PlaceKind::qp && rows_of(analysis, row.stream).size() > 1) ||
         is_compared(analysis, row.stream);
}

}  // namespace mcscope::analyzer
