// The sender-by-receiver matrix.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "analyzer/report/html/parts.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::html {
namespace {

constexpr size_t kMostStreams = 200;
constexpr size_t kMostPlaces = 64;

bool has_fault(const Row& row) { return row.missing != 0 || row.duplicated != 0; }

Markup cell(const Analysis& analysis, const Row& row) {
  const Place& place = analysis.places[row.place];
  const bool sends = place.kind != PlaceKind::qp && place.point == analysis.streams[row.stream].sender_point;
  Markup content = element("b", grouped(row.received));
  const auto note = [&](uint64_t count, std::string_view what) {
    if (count != 0) content += element("small", fmt::format("{} {}", grouped(count), what));
  };
  if (sends) content += element("small", "seen leaving");
  for (const auto& [cause, count] : row.causes) note(count, fmt::format("missing: {}", cause));
  note(row.duplicated, "duplicated"), note(row.reordered, "reordered");
  note(row.not_member, "not a member"), note(row.unknown, "unknown");
  const char* style = row.missing != 0           ? "error"
                      : row.duplicated != 0      ? "warning"
                      : row.received == row.sent ? "good"
                                                 : "partial";
  return styled("td", std::string("count ") + style, content);
}

// Those with faults have the first claim; the order is by point.
std::vector<PlaceId> notable_places(const Analysis& analysis, const std::vector<StreamId>& streams,
                                    size_t& all) {
  std::map<PlaceId, bool> faulty;
  for (const StreamId stream : streams) {
    for (const Row& row : rows_of(analysis, stream)) faulty[row.place] |= has_fault(row);
  }
  all = faulty.size();
  std::vector<PlaceId> places;
  for (const bool wanted : {true, false}) {
    for (const auto& [place, fault] : faulty) {
      if (fault == wanted && places.size() < kMostPlaces) places.push_back(place);
    }
  }
  std::ranges::sort(places, {},
                    [&](PlaceId place) { return std::pair(analysis.places[place].point, place); });
  return places;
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
    ranks.emplace_back(std::ranges::any_of(rows_of(analysis, id), has_fault), named.contains(stream.mgid),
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

Markup delivery_matrix(const Analysis& analysis) {
  const std::vector<StreamId> streams = notable_streams(analysis, kMostStreams);
  if (streams.empty()) return {};
  size_t all_places = 0;
  const std::vector<PlaceId> places = notable_places(analysis, streams, all_places);

  Markup headings = element("th", "sender and group") + styled("th", "count", "sent");
  for (const PlaceId place : places) headings += styled("th", "count", analysis.place_name(place));
  Markup body;
  for (const StreamId id : streams) {
    const Stream& stream = analysis.streams[id];
    const std::span<const Row> rows = rows_of(analysis, id);
    Markup cells = element("td", Markup(sender_text(stream)) + element("small", group_text(stream))) +
                   styled("td", "count", grouped(stream.sent));
    for (const PlaceId place : places) {
      const auto row = std::ranges::find(rows, place, &Row::place);
      cells += row == rows.end() ? element("td", {}) : cell(analysis, *row);
    }
    body += element("tr", cells);
  }
  return styled("p", "note",
                "Messages received at each wire and QP. An empty cell saw none of the stream and is not "
                "known to want it.") +
         styled(
             "div", "scroll",
             styled("table", "matrix", element("thead", element("tr", headings)) + element("tbody", body))) +
         omitted(analysis.streams.size(), streams.size(), "stream") +
         omitted(all_places, places.size(), "receiver");
}

}  // namespace mcscope::analyzer::html
