// The part of an analysis that a view shows: all of it on the page, and what passes the filter in the window.
#pragma once

#include "analyzer/attribute/message_set.hpp"
#include "analyzer/core/analysis.hpp"
#include "analyzer/overview/labels.hpp"

namespace mcscope::analyzer {

// These take only a row's figures, from `sent` to `reordered`, so they serve for sums of rows too.
void add_figures(Row& sum, const Row& more);
bool same_figures(const Row& one, const Row& other);
inline uint64_t faults_of(const Row& row) { return row.missing + row.duplicated + row.reordered; }
// Greater is worse.
inline auto badness_of(const Row& row) {
  return std::tuple(row.missing, row.duplicated, row.reordered, row.unknown, row.received != 0);
}
// Whether a later place of a point fared worse than an earlier one. What the wire lost, the QPs and sockets
// behind it lack too, and it must not seem to be theirs.
bool is_worse_place(const Row& later, const Row& earlier);
// The worst that happened to any message. Unless the stream was compared, it is unknown whether all arrived.
Outcome worst_outcome(const Row& row, bool compared);

struct Scope {
  // Indexes, in ascending order.
  std::vector<StreamId> streams;
  std::vector<PointId> points;
  std::vector<uint32_t> findings;
  std::vector<uint32_t> incidents;
  Interval when;
  std::vector<std::string> absent_hosts;  // that were asked for, and have no point
  Labels labels;                          // of all points and absent hosts
  // These two are empty unless `when` is only a part of the analysis's time.
  std::vector<Row> recounted;        // beside Analysis::rows
  std::vector<MessageSet> messages;  // beside Analysis::streams: those sent within `when`
  std::map<uint32_t, std::vector<PointId>>
      narrowed;  // by incident, where the scope may leave it fewer points

  const std::vector<PointId>& points_of(const Analysis& analysis, uint32_t incident) const {
    const auto found = narrowed.find(incident);
    return found == narrowed.end() ? analysis.incidents[incident].points : found->second;
  }
  // The row's figures within `when`.
  const Row& figures_of(const Analysis& analysis, const Row& row) const {
    return recounted.empty() ? row : recounted[&row - analysis.rows.data()];
  }
  // Of the rows of one stream at one point; there must be some.
  const Row& worst_of(const Analysis& analysis, std::span<const Row> rows) const;
};

// `hosts` are those that a watch was asked for.
Scope whole_scope(const Analysis& analysis, const std::vector<std::string>& hosts = {});

// Of one stream at one point, with the wire before its QPs and sockets.
std::span<const Row> rows_at(const Analysis& analysis, StreamId stream, PointId point);
// Whether the row counts messages as they leave their sender.
bool is_leaving(const Analysis& analysis, const Row& row);
// Whether a loss could have shown: against its sender, another point or its own numbers.
bool is_compared(const Analysis& analysis, StreamId stream);
// A QP or a socket can also be compared with its own host's wire.
bool is_compared(const Analysis& analysis, const Row& row);

}  // namespace mcscope::analyzer
