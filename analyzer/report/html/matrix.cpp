// The sender-by-receiver matrix.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "analyzer/overview/summary.hpp"
#include "analyzer/report/html/parts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::html {
namespace {

constexpr size_t kMostStreams = 200;
constexpr size_t kMostColumns = 64;

Markup cell(const Analysis& analysis, const Row& row, const Markup& more = {}) {
  Markup content = element("b", grouped(row.received));
  const auto note = [&](uint64_t count, std::string_view what) {
    if (count != 0) content += element("small", fmt::format("{} {}", grouped(count), what));
  };
  if (is_leaving(analysis, row)) content += element("small", "seen leaving");
  for (const auto& [cause, count] : row.causes) note(count, fmt::format("missing: {}", cause));
  note(row.duplicated, "duplicated"), note(row.reordered, "reordered");
  note(row.not_member, "not a member"), note(row.unknown, "unknown");
  const bool compared = is_compared(analysis, row);
  if (!compared && row.received != 0) content += element("small", "not compared");
  const Outcome outcome = worst_outcome(row, compared);
  const char* style =
      outcome == Outcome::received && row.received != row.sent ? "partial" : outcome_style(outcome);
  return styled("td", std::string("count ") + style, content + more);
}

// A place, or the points of a fold.
struct MatrixColumn {
  size_t fold = 0;
  std::optional<PlaceId> place;
};

// In the order of the folds, so the worst come first.
std::vector<MatrixColumn> columns_of(const Analysis& analysis, const Folds& folds,
                                     const std::vector<StreamId>& streams) {
  std::set<std::pair<size_t, std::optional<PlaceId>>> used;
  for (const StreamId stream : streams) {
    for (const Row& row : rows_of(analysis, stream)) {
      const size_t fold = folds.results[analysis.places[row.place].point].fold;
      used.emplace(fold, folds.points[fold].size() == 1 ? std::optional(row.place) : std::nullopt);
    }
  }
  std::vector<MatrixColumn> columns;
  for (const auto& [fold, place] : used) columns.push_back({fold, place});
  return columns;
}

Markup heading_of(const Analysis& analysis, const Labels& labels, const Folds& folds,
                  const MatrixColumn& column) {
  if (column.place)
    return labelled(place_label(analysis, *column.place, labels), analysis.place_name(*column.place));
  const std::vector<PointId>& points = folds.points[column.fold];
  Markup names;
  for (const PointId point : points) names += element("li", analysis.points[point].name);
  return element("div",
                 labelled(short_points_text(analysis, points, labels), short_points_text(analysis, points))) +
         folded(counted(points.size(), "point"), element("ul", names));
}

}  // namespace

std::vector<StreamId> notable_streams(const Analysis& analysis, size_t most) {
  std::set<Gid> named;
  for (const Finding& finding : analysis.findings) {
    if (finding.mgid && finding.severity != Severity::info) named.insert(*finding.mgid);
  }
  std::vector<std::tuple<bool, bool, uint64_t>> ranks;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    ranks.emplace_back(std::ranges::any_of(rows_of(analysis, id), faults_of), named.contains(stream.mgid),
                       stream.sent);
  }
  std::vector<StreamId> streams(analysis.streams.size());
  std::iota(streams.begin(), streams.end(), 0);
  std::ranges::stable_sort(streams, std::greater(), [&](StreamId id) { return ranks[id]; });
  streams.resize(std::min(streams.size(), most));
  return streams;
}

Markup omitted(size_t all, size_t shown, std::string_view one) {
  if (all <= shown) return {};
  return styled("p", "note",
                fmt::format("Not shown: {}. Narrow the analysis with --group, or use --json.",
                            counted(all - shown, fmt::format("more {}", one))));
}

Markup delivery_matrix(const Analysis& analysis, const Scope& scope, const Folds& folds) {
  const std::vector<StreamId> streams = notable_streams(analysis, kMostStreams);
  if (streams.empty()) return {};
  std::vector<MatrixColumn> columns = columns_of(analysis, folds, streams);
  const size_t all_columns = columns.size();
  columns.resize(std::min(all_columns, kMostColumns));

  Markup headings = element("th", "sender and group") + styled("th", "count", "sent");
  for (const MatrixColumn& column : columns)
    headings += styled("th", "count", heading_of(analysis, scope.labels, folds, column));
  Markup body;
  for (const StreamId id : streams) {
    const Stream& stream = analysis.streams[id];
    const std::span<const Row> rows = rows_of(analysis, id);
    Markup cells = element("td", Markup(sender_text(stream)) + element("small", group_text(stream))) +
                   styled("td", "count", grouped(stream.sent));
    const std::vector<FoldedRow> alike = fold_rows(analysis, scope, folds, id);
    for (const MatrixColumn& column : columns) {
      if (column.place) {
        const auto row = std::ranges::find(rows, *column.place, &Row::place);
        cells += row == rows.end() ? element("td", {}) : cell(analysis, *row);
      } else {
        const FoldedRow& sum = alike[column.fold];
        cells += sum.worst == nullptr ? element("td", {})
                                      : cell(analysis, *sum.worst, element("small", sum.text()));
      }
    }
    body += element("tr", cells);
  }
  return styled("p", "note",
                "Messages received at each wire and QP. An empty cell saw none of the stream and is not "
                "known to want it.") +
         styled(
             "div", "scroll tall",
             styled("table", "matrix", element("thead", element("tr", headings)) + element("tbody", body))) +
         omitted(analysis.streams.size(), streams.size(), "stream") +
         omitted(all_columns, columns.size(), "column");
}

}  // namespace mcscope::analyzer::html
