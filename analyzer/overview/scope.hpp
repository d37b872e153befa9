// The part of an analysis that a view shows: all of it on the page, and what passes the filter in the window.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// A ledger row's figures within the scope's time.
struct Counts {
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t missing = 0;
  uint64_t not_member = 0;
  uint64_t unknown = 0;
  uint64_t duplicated = 0;
  uint64_t reordered = 0;

  bool operator==(const Counts&) const = default;
  Counts& operator+=(const Counts& more);
  uint64_t faults() const { return missing + duplicated + reordered; }
  // Greater is worse.
  auto gravity() const { return std::tuple(missing, duplicated, reordered, unknown, received != 0); }
  // The worst that happened to any message.
  Outcome worst() const;
};

struct Scope {
  // Indexes, in ascending order.
  std::vector<StreamId> streams;
  std::vector<PointId> points;
  std::vector<uint32_t> incidents;
  Interval when;
  std::vector<Counts> counts;  // beside Analysis::rows

  const Counts& counts_of(const Analysis& analysis, const Row& row) const {
    return counts[&row - analysis.rows.data()];
  }
};

Scope whole_scope(const Analysis& analysis);

// Whether the row counts messages as they leave their sender.
bool is_leaving(const Analysis& analysis, const Row& row);

}  // namespace mcscope::analyzer
