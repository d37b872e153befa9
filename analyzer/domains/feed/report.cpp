// The feeds and their lines in the reports.
#include <fmt/core.h>

#include <cmath>
#include <map>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/json_writer.hpp"
#include "analyzer/domains/feed/findings.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

struct LineCounts {
  std::array<uint64_t, 2> spared{};
  uint64_t both = 0;
};

LineCounts counts_of(const Analysis& analysis, const std::vector<Line>& all, const Lines& lines) {
  const LineLosses losses = compare_lines(analysis, all, lines);
  LineCounts counts{.both = losses.both};
  for (size_t side = 0; side < 2; ++side) {
    for (const NumberGap& gap : losses.spared[side]) counts.spared[side] += gap.count;
    for (const Absence& absence : losses.absences[side]) counts.spared[side] += absence.count;
  }
  return counts;
}

std::string line_text(const Stream& stream) {
  return fmt::format("{} from {}", group_text(stream), stream.source.short_text());
}

}  // namespace

std::string lead_text(const Analysis& analysis, const Lines& lines) {
  if (!lines.lead) return "unknown";
  if (*lines.lead == 0) return "neither line leads";
  const bool a_leads = *lines.lead > 0;
  return fmt::format("{} leads by {}, and was first for {:.0f}%{}",
                     line_text(analysis.streams[lines.streams[a_leads ? 0 : 1]]),
                     duration_text(std::abs(*lines.lead)),
                     100 * (a_leads ? lines.a_first : 1 - lines.a_first),
                     lines.same_clock ? "" : " (if the captures' clocks agree)");
}

Table feeds_table(const Analysis& analysis) {
  constexpr size_t kMostListed = 50;
  Table table{"Feeds", {"Group", "Sender", "Protocol", "Numbers", "Notes"}, {}};
  size_t unlisted = 0;
  for (const Stream& stream : analysis.streams) {
    if (!stream.feed) continue;
    if (table.rows.size() == kMostListed) {
      ++unlisted;
      continue;
    }
    const Feed& feed = *stream.feed;
    const bool numbered = stream.numbering == Numbering::sequence && feed.has_numbers && stream.sent != 0 &&
                          !stream.runs.empty();
    std::vector<std::string> notes;
    if (feed.announced_runs != 0) notes.push_back("started again " + counted(feed.announced_runs, "time"));
    if (feed.repairs != 0) notes.push_back(counted(feed.repairs, "repair"));
    if (feed.ended) notes.emplace_back("ended");
    if (stream.numbering != Numbering::sequence) notes.emplace_back("compared by packet");
    table.rows.push_back({group_text(stream), sender_text(stream), std::string(feed.title),
                          numbered ? fmt::format("{}-{}", stream.on_wire(stream.runs.front().first_number),
                                                 stream.on_wire(stream.runs.back().last_number))
                                   : "",
                          listed(notes)});
  }
  if (unlisted != 0) table.rows.push_back({fmt::format("and {} more", grouped(unlisted)), "", "", "", ""});
  return table;
}

Table lines_table(const Analysis& analysis, const std::vector<Lines>& pairs) {
  Table table{"A and B lines", {"A", "B", "Lost on A only", "On B only", "On both", "Lead"}, {}};
  const std::vector<Line> all = pairs.empty() ? std::vector<Line>() : lines_of(analysis);
  for (const Lines& lines : pairs) {
    const LineCounts counts = counts_of(analysis, all, lines);
    const std::string lead =
        !lines.lead ? "unknown"
        : *lines.lead == 0
            ? "none"
            : fmt::format("{} by {}{}", *lines.lead > 0 ? "A" : "B", duration_text(std::abs(*lines.lead)),
                          lines.same_clock ? "" : ", if the clocks agree");
    table.rows.push_back({line_text(analysis.streams[lines.streams[0]]),
                          line_text(analysis.streams[lines.streams[1]]), grouped(counts.spared[0]),
                          grouped(counts.spared[1]), grouped(counts.both), lead});
  }
  return table;
}

void add_feeds_json(const Analysis& analysis, const std::vector<Lines>& pairs, JsonWriter& report) {
  std::map<StreamId, Json> other_lines;
  const std::vector<Line> all = pairs.empty() ? std::vector<Line>() : lines_of(analysis);
  for (const Lines& lines : pairs) {
    const LineCounts counts = counts_of(analysis, all, lines);
    for (size_t side = 0; side < 2; ++side) {
      const Stream& other = analysis.streams[lines.streams[1 - side]];
      const Json entry = {{"mgid", other.mgid.text()},
                          {"group_port", or_null(other.group_port)},
                          {"sender", sender_json(other)},
                          {"lost_here_only", counts.spared[side]},
                          {"lost_there_only", counts.spared[1 - side]},
                          {"lost_on_both", counts.both},
                          {"lead_ns", lines.lead ? Json(side == 0 ? *lines.lead : -*lines.lead) : Json()}};
      for (const StreamId id : line_with(all, lines.streams[side]).streams) other_lines[id] = entry;
    }
  }
  report.begin_list("feeds");
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    if (!stream.feed) continue;
    const auto other = other_lines.find(id);
    report.add({{"mgid", stream.mgid.text()},
                {"group_port", or_null(stream.group_port)},
                {"sender", sender_json(stream)},
                {"protocol", stream.feed->protocol},
                {"recognised", !stream.feed->given},
                {"unit", stream.numbering == Numbering::sequence ? stream.feed->unit : "packet"},
                {"new_sessions", stream.feed->announced_runs},
                {"repairs", stream.feed->repairs},
                {"ended", stream.feed->ended},
                {"other_line", other == other_lines.end() ? Json() : other->second}});
  }
}

}  // namespace mcscope::analyzer
