#include "analyzer/overview/scope.hpp"

#include <numeric>

namespace mcscope::analyzer {
namespace {

std::vector<uint32_t> all_indexes(size_t count) {
  std::vector<uint32_t> indexes(count);
  std::iota(indexes.begin(), indexes.end(), 0);
  return indexes;
}

}  // namespace

Counts& Counts::operator+=(const Counts& more) {
  for (const auto part : {&Counts::sent, &Counts::received, &Counts::missing, &Counts::not_member,
                          &Counts::unknown, &Counts::duplicated, &Counts::reordered})
    this->*part += more.*part;
  return *this;
}

Outcome Counts::worst() const {
  if (missing != 0) return Outcome::missing;
  if (duplicated != 0) return Outcome::duplicated;
  if (reordered != 0) return Outcome::reordered;
  if (unknown != 0) return Outcome::unknown;
  return received != 0 ? Outcome::received : Outcome::not_member;
}

Scope whole_scope(const Analysis& analysis) {
  Scope scope{all_indexes(analysis.streams.size()), all_indexes(analysis.points.size()),
              all_indexes(analysis.incidents.size()), analysis.window};
  scope.counts.reserve(analysis.rows.size());
  for (const Row& row : analysis.rows) {
    scope.counts.push_back(
        {row.sent, row.received, row.missing, row.not_member, row.unknown, row.duplicated, row.reordered});
  }
  return scope;
}

bool is_leaving(const Analysis& analysis, const Row& row) {
  const Place& place = analysis.places[row.place];
  return place.kind == PlaceKind::sending ||
         (place.kind != PlaceKind::qp && place.kind != PlaceKind::socket &&
          analysis.streams[row.stream].sender_point == place.point);
}

}  // namespace mcscope::analyzer
