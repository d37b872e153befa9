// Points that fared alike, which a view shows as one node, lane or column.
#pragma once

#include "analyzer/overview/scope.hpp"

namespace mcscope::analyzer {

constexpr size_t kMostUnfolded = 8;

// How one point fared, over some streams.
struct PointResult {
  PlaceId place = 0;  // the one there that fared worst
  Row counts;         // the sum of its figures
  Outcome outcome = Outcome::not_member;
  bool sends = false;
  bool receives = false;  // with neither, it saw none of the streams
  bool compared = false;  // a loss could have shown in some stream that it receives
  std::vector<uint32_t> incidents;
  size_t fold = 0;
};

struct Folds {
  std::vector<PointResult> results;  // by point
  // The scope's points. Senders come first and then the worst; a few points each stand alone, by name.
  std::vector<std::vector<PointId>> points;

  PointId worst_of(std::span<const PointId> of) const;
  // "23 missing, 2 to 9 unknown" or "200 received", of each of the points.
  std::string result_text(const Analysis& analysis, std::span<const PointId> of) const;
};

// Points are alike if the same warnings and errors name them, and the same kinds of thing befell their
// messages. `streams` and `incidents` are some or all of the scope's.
Folds fold_points(const Analysis& analysis, const Scope& scope, std::span<const StreamId> streams,
                  std::span<const uint32_t> incidents);
inline Folds fold_points(const Analysis& analysis, const Scope& scope) {
  return fold_points(analysis, scope, scope.streams, scope.incidents);
}

// Only the first incidents are told apart, and later ones by their codes, so that a view stays small.
constexpr size_t kIncidentsToldApart = 9;
using IncidentKey = std::pair<Code, size_t>;
IncidentKey key_of_incident(const Analysis& analysis, std::span<const uint32_t> incidents, uint32_t incident);

// One stream at the points of one fold.
struct FoldedRow {
  const Row* worst = nullptr;  // null if none of them has a row
  size_t points = 0;           // that have one
  bool same = true;            // each point's worst place has these counts

  // "at each of 500", or "the worst of 500"
  std::string text() const;
};
// By fold.
std::vector<FoldedRow> fold_rows(const Analysis& analysis, const Scope& scope, const Folds& folds,
                                 StreamId stream);

}  // namespace mcscope::analyzer
