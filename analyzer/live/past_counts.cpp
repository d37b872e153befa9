#include "analyzer/live/past_counts.hpp"

#include "analyzer/ledger/ledger.hpp"

namespace mcscope::analyzer {
namespace {

constexpr std::array kCountColumns = {&Row::received,   &Row::missing,   &Row::unknown,
                                      &Row::duplicated, &Row::reordered, &Row::capture_duplicates,
                                      &Row::corrupt};

void add_difference(Row& sum, const Row& more, const Row& less) {
  for (const auto column : kCountColumns) sum.*column += more.*column - std::min(more.*column, less.*column);
  for (const auto causes : {&Row::causes, &Row::duplicate_causes}) {
    for (const auto& [cause, count] : more.*causes) {
      if (count > (less.*causes).of(cause)) (sum.*causes)[cause] += count - (less.*causes).of(cause);
    }
  }
}

std::map<std::string, uint64_t> refusals_in(const Analysis& analysis) {
  std::map<std::string, uint64_t> counts;
  for (const Join& join : analysis.joins) {
    if (!join.leave && join.result == Join::Result::rejected) ++counts[std::string(join.cause)];
  }
  return counts;
}

}  // namespace

PastCounts::Key PastCounts::key_of(const Analysis& analysis, const Row& row) {
  const Place& place = analysis.places[row.place];
  return {analysis.logs->streams[row.stream].logs.key,
          analysis.points[place.point].name,
          place.kind,
          place.pid,
          place.qpn,
          place.binding};
}

void PastCounts::add(const Analysis& before, const Analysis& after) {
  std::map<Key, const Row*> left;
  for (const Row& row : after.rows) left[key_of(after, row)] = &row;
  std::map<Key, Row> rows;
  for (const Row& row : before.rows) {
    const Key key = key_of(before, row);
    const auto rest = left.find(key);
    // A socket has no row until the new period brings it a datagram.
    if (rest == left.end() && before.places[row.place].kind != PlaceKind::socket) continue;
    const auto [sum, is_new] = rows.try_emplace(key, rows_[key]);
    if (is_new) add_difference(sum->second, row, rest == left.end() ? Row{} : *rest->second);
  }
  rows_ = std::move(rows);

  std::map<std::string, uint64_t> still = refusals_in(after);
  for (const auto& [cause, count] : refusals_in(before))
    joins_refused_[cause] += count - std::min(count, still[cause]);
}

void PastCounts::add_to(Analysis& analysis) const {
  for (Row& row : analysis.rows) {
    const auto past = rows_.find(key_of(analysis, row));
    if (past == rows_.end()) continue;
    add_difference(row, past->second, {});
    // A row that began anew has all earlier messages as unknown, also those that were found missing.
    row.unknown = std::min(row.unknown, row.sent - std::min(row.sent, row.missing));
    // A socket's drops are read a little after their datagrams came, perhaps in the next period.
    row.received = std::min(row.received, row.sent - std::min(row.sent, row.missing + row.unknown));
    row.not_member = row.sent - std::min(row.sent, row.received + row.missing + row.unknown);
  }
}

std::map<std::string, uint64_t> PastCounts::joins_refused(const Analysis& analysis) const {
  std::map<std::string, uint64_t> counts = refusals_in(analysis);
  for (const auto& [cause, count] : joins_refused_) counts[cause] += count;
  return counts;
}

}  // namespace mcscope::analyzer
