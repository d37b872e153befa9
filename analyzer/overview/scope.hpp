// The part of an analysis that a view shows: all of it on the page, and what passes the filter in the window.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// These take only a row's figures, from `sent` to `reordered`, so they serve for sums of rows too.
void add_figures(Row& sum, const Row& more);
bool same_figures(const Row& one, const Row& other);
inline uint64_t faults_of(const Row& row) { return row.missing + row.duplicated + row.reordered; }
// Greater is worse.
inline auto gravity_of(const Row& row) {
  return std::tuple(row.missing, row.duplicated, row.reordered, row.unknown, row.received != 0);
}
// The worst that happened to any message.
Outcome worst_outcome(const Row& row);

struct Scope {
  // Indexes, in ascending order.
  std::vector<StreamId> streams;
  std::vector<PointId> points;
  std::vector<uint32_t> incidents;
  Interval when;
  std::vector<Row> recounted;  // beside Analysis::rows, if `when` is only a part of the analysis's time

  // The row's figures within `when`.
  const Row& figures_of(const Analysis& analysis, const Row& row) const {
    return recounted.empty() ? row : recounted[&row - analysis.rows.data()];
  }
};

Scope whole_scope(const Analysis& analysis);

// Whether the row counts messages as they leave their sender.
bool is_leaving(const Analysis& analysis, const Row& row);

}  // namespace mcscope::analyzer
