#include "analyzer/overview/scope.hpp"

#include <algorithm>
#include <numeric>

namespace mcscope::analyzer {
namespace {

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

Outcome worst_outcome(const Row& row) {
  if (row.missing != 0) return Outcome::missing;
  if (row.duplicated != 0) return Outcome::duplicated;
  if (row.reordered != 0) return Outcome::reordered;
  if (row.unknown != 0) return Outcome::unknown;
  return row.received != 0 ? Outcome::received : Outcome::not_member;
}

Scope whole_scope(const Analysis& analysis) {
  return {all_indexes(analysis.streams.size()), all_indexes(analysis.points.size()),
          all_indexes(analysis.incidents.size()), analysis.window};
}

bool is_leaving(const Analysis& analysis, const Row& row) {
  const Place& place = analysis.places[row.place];
  return place.kind == PlaceKind::sending ||
         (place.kind != PlaceKind::qp && place.kind != PlaceKind::socket &&
          analysis.streams[row.stream].sender_point == place.point);
}

}  // namespace mcscope::analyzer
