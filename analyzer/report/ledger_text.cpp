#include "analyzer/report/ledger_text.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/host_ranges.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kMostPlaces = 16;  // in a table with a line for each
constexpr size_t kMostSummaryLines = 10;
constexpr size_t kMostLedgerLines = 64;

// One line of a table.
struct Sum {
  std::string name;
  std::array<uint64_t, 6> counts{};
  CauseCounts causes;

  void add(const Row& row) {
    const std::array more{row.received, row.missing,    row.not_member,
                          row.unknown,  row.duplicated, row.reordered};
    std::ranges::transform(counts, more, counts.begin(), std::plus{});
    for (const auto& [code, count] : row.causes) causes[code] += count;
  }
  uint64_t trouble() const { return counts[1] + counts[4] + counts[5]; }
};

std::vector<std::string> cells_of(const Sum& sum) {
  std::vector<std::string> cells = {sum.name, grouped(sum.counts[0])};
  for (const uint64_t count : std::span(sum.counts).subspan(1))
    cells.push_back(count == 0 ? "-" : grouped(count));
  std::vector<std::string> causes;
  for (const auto& [code, count] : sum.causes)
    causes.push_back(sum.causes.size() == 1 ? std::string(code.text())
                                            : fmt::format("{} {}", grouped(count), code));
  cells.push_back(listed(causes));
  return cells;
}

// Places that fared alike share a line, the worst first.
std::vector<Sum> folded(const std::vector<Sum>& sums) {
  constexpr size_t kWidestName = 24;
  std::map<std::vector<std::string>, size_t> lines;
  std::vector<Sum> alike;
  std::vector<std::vector<std::string>> names;
  for (const Sum& sum : sums) {
    std::vector<std::string> cells = cells_of(sum);
    cells[0] = sum.name.ends_with(')') ? sum.name : "";
    const auto [line, added] = lines.try_emplace(std::move(cells), alike.size());
    if (added) alike.push_back(sum), names.emplace_back();
    names[line->second].push_back(sum.name);
  }
  for (size_t line = 0; line < alike.size(); ++line) {
    std::string& name = alike[line].name = hosts_text(names[line]);
    if (name.size() > kWidestName && names[line].size() > 1)
      name = fmt::format("{} and {} more", names[line][0], grouped(names[line].size() - 1));
  }
  std::ranges::stable_sort(alike, std::greater{}, &Sum::trouble);
  return alike;
}

void write_table(Terminal& out, std::string title, std::vector<Sum> sums) {
  const bool summary = sums.size() > kMostPlaces && !out.style().everything;
  if (summary) sums = folded(sums);
  Table table{std::move(title),
              {summary ? "each of" : "place", "received", "missing", "not member", "unknown", "duplicated",
               "reordered"}};
  if (std::ranges::any_of(sums, [](const Sum& sum) { return !sum.causes.empty(); }))
    table.headings.emplace_back("cause");
  for (const Sum& sum : sums) table.rows.push_back(cells_of(sum));
  out.table(table, summary ? kMostSummaryLines : kMostPlaces);
}

void write_stream(Terminal& out, const Analysis& analysis, std::span<const Row> rows) {
  const Stream& stream = analysis.streams[rows[0].stream];
  std::vector<Sum> sums;
  for (const Row& row : rows) {
    const Place& place = analysis.places[row.place];
    const bool sender =
        stream.sender_point == place.point && place.kind != PlaceKind::qp && place.kind != PlaceKind::socket;
    sums.emplace_back(Sum{analysis.place_name(row.place) + (sender ? " (sender)" : "")}).add(row);
  }
  write_table(
      out, fmt::format("{} from {}: {} sent", group_text(stream), sender_text(stream), grouped(stream.sent)),
      std::move(sums));
}

}  // namespace

void write_ledger(Terminal& out, const Analysis& analysis) {
  std::vector<std::span<const Row>> streams;
  size_t lines = 0;
  uint64_t sent = 0;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const auto rows = rows_of(analysis, id);
    if (rows.empty()) continue;
    streams.push_back(rows);
    lines += 3 + std::min(rows.size(), kMostPlaces);
    sent += analysis.streams[id].sent;
  }
  if (lines <= kMostLedgerLines || out.style().everything) {
    for (const auto rows : streams) write_stream(out, analysis, rows);
    return;
  }
  std::vector<Sum> sums(analysis.places.size());
  for (const Row& row : analysis.rows) {
    if (sums[row.place].name.empty()) sums[row.place].name = analysis.place_name(row.place);
    sums[row.place].add(row);
  }
  std::erase_if(sums, [](const Sum& sum) { return sum.name.empty(); });
  write_table(out,
              fmt::format("All {} together (--all lists each): {} sent", counted(streams.size(), "stream"),
                          grouped(sent)),
              std::move(sums));
}

}  // namespace mcscope::analyzer
