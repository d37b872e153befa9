#include <fmt/core.h>

#include <algorithm>

#include "analyzer/report/terminal.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Ink = Terminal::Ink;

constexpr size_t kMostOfOneCode = 8;
constexpr size_t kMostStreams = 12;
constexpr size_t kMostTableLines = 24;

void write_finding(Terminal& out, const Analysis& analysis, const Finding& finding) {
  const Ink ink = finding.severity == Severity::error     ? Ink::red
                  : finding.severity == Severity::warning ? Ink::yellow
                                                          : Ink::cyan;
  out.end_line()
      .put(fmt::format("{}[{}]", name_of(finding.severity), finding.code), ink)
      .put(": ")
      .wrap(finding.summary, Ink::bold, 4);
  for (const Evidence& evidence : finding.evidence) {
    out.put("  seen: ", Ink::faint)
        .wrap(fmt::format("{}: {}", frame_text(analysis, evidence.at), evidence.note));
  }
  for (const std::string& detail : finding.details) out.put("  note: ", Ink::faint).wrap(detail);
  if (finding.confidence != Confidence::proven && finding.severity != Severity::info) {
    out.put("  note: ", Ink::faint).wrap(fmt::format("this is {}, not proven", name_of(finding.confidence)));
  }
  if (!finding.fix.empty()) out.put("  help: ", Ink::green).wrap(finding.fix);
}

void write_findings(Terminal& out, const Analysis& analysis) {
  std::map<Code, size_t> counts;
  for (const Finding& finding : analysis.findings) {
    if (++counts[finding.code] <= kMostOfOneCode || out.style().everything)
      write_finding(out, analysis, finding);
  }
  for (const auto& [code, count] : counts) {
    if (count > kMostOfOneCode && !out.style().everything)
      out.omitted(count - kMostOfOneCode, fmt::format("{} finding", code));
  }
  for (const OpenQuestion& open : analysis.open_questions) {
    out.end_line()
        .put("open", Ink::cyan)
        .put(": ")
        .wrap(open.question, Ink::bold, 4)
        .put("  help: ", Ink::green)
        .wrap(open.settle);
  }
}

// The worst finding follows at once, so the first line counts them instead of repeating it.
std::string fault_counts(const Analysis& analysis) {
  std::vector<std::string> parts;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    std::vector<std::string> codes;
    uint64_t count = 0;
    for (const Finding& finding : analysis.findings) {
      if (finding.severity != severity) continue;
      ++count;
      if (std::find(codes.begin(), codes.end(), finding.code.text()) == codes.end())
        codes.emplace_back(finding.code.text());
    }
    if (count != 0) parts.push_back(fmt::format("{} ({})", counted(count, name_of(severity)), listed(codes)));
  }
  return listed(parts);
}

bool is_troubled(const Row& row) { return row.missing + row.duplicated + row.reordered != 0; }

void write_stream(Terminal& out, const Analysis& analysis, std::span<const Row> rows) {
  const Stream& stream = analysis.streams[rows[0].stream];
  Table table{
      fmt::format("{} from {}: {} sent", group_text(stream), sender_text(stream), grouped(stream.sent)),
      {"place", "received", "missing", "not member", "unknown", "duplicated", "reordered"},
      {}};
  std::vector<const Row*> order;
  for (const Row& row : rows) order.push_back(&row);
  if (rows.size() > kMostTableLines && !out.style().everything)
    std::stable_partition(order.begin(), order.end(), [](const Row* row) { return is_troubled(*row); });
  for (const Row* row : order) {
    const Place& place = analysis.places[row->place];
    const bool sender = stream.sender_point == place.point && place.kind != PlaceKind::qp;
    std::vector<std::string> cells = {analysis.place_name(row->place) + (sender ? " (sender)" : ""),
                                      grouped(row->received)};
    for (const uint64_t count :
         {row->missing, row->not_member, row->unknown, row->duplicated, row->reordered})
      cells.push_back(count == 0 ? "-" : grouped(count));
    std::vector<std::string> causes;
    for (const auto& [code, count] : row->causes)
      causes.push_back(row->causes.size() == 1 ? std::string(code.text())
                                               : fmt::format("{} {}", grouped(count), code));
    if (!causes.empty() && table.headings.size() == cells.size()) table.headings.emplace_back("cause");
    cells.push_back(listed(causes));
    table.rows.push_back(std::move(cells));
  }
  out.table(table, kMostTableLines);
}

void write_ledger(Terminal& out, const Analysis& analysis) {
  std::vector<std::span<const Row>> streams;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    if (const auto rows = rows_of(analysis, id); !rows.empty()) streams.push_back(rows);
  }
  const size_t shown = out.style().everything ? streams.size() : std::min(streams.size(), kMostStreams);
  if (shown < streams.size()) {
    std::stable_partition(streams.begin(), streams.end(),
                          [](auto rows) { return std::any_of(rows.begin(), rows.end(), is_troubled); });
  }
  for (size_t i = 0; i < shown; ++i) write_stream(out, analysis, streams[i]);
  out.omitted(streams.size() - shown, "stream");
}

// Times in the report are on one point's clock, which matters when the others are far from it.
void write_clocks(Terminal& out, const Analysis& analysis) {
  std::vector<std::string> offsets;
  for (const Point& point : analysis.points) {
    const Duration offset = point.clock.knots.empty() ? 0 : point.clock.knots[0].offset;
    if (std::abs(offset) >= kSecond)
      offsets.push_back(fmt::format("{} ({} {})", point.name, duration_text(std::abs(offset)),
                                    offset > 0 ? "behind" : "ahead"));
  }
  if (!offsets.empty())
    out.end_line().wrap(fmt::format("Clocks were corrected for {}.", listed(offsets)), Ink::faint);
}

}  // namespace

std::string text_report(const Analysis& analysis, const TextStyle& style) {
  Terminal out(style);
  const Ink ink = analysis.verdict == Verdict::faults    ? Ink::red
                  : analysis.verdict == Verdict::healthy ? Ink::green
                                                         : Ink::yellow;
  out.put(name_of(analysis.verdict), ink)
      .put(": ")
      .wrap(analysis.verdict == Verdict::faults ? fault_counts(analysis) : analysis.headline, Ink::bold, 4);
  write_findings(out, analysis);
  write_ledger(out, analysis);
  for (const auto& domain : analysis.domains) {
    for (const Table& table : domain->tables()) out.table(table, kMostTableLines);
  }
  write_clocks(out, analysis);
  if (!analysis.findings.empty())
    out.end_line()
        .put(fmt::format("For more: mcscope explain {}", analysis.findings[0].code), Ink::faint)
        .end_line();
  return out.take();
}

std::string timeline_report(const Analysis& analysis, const TextStyle& style) {
  Terminal out(style);
  out.end_line()
      .put(analysis.timeline.empty() ? "Timeline: no joins, leaves or changes were seen" : "Timeline",
           Ink::bold)
      .end_line();
  for (const TimelineEvent& event : analysis.timeline) {
    out.put("  " + rfc3339(event.time), Ink::faint).put(fmt::format("  {:<7} {}  ", event.kind, event.text));
    out.put(fmt::format("[{}]", frame_text(analysis, event.at)), Ink::faint).end_line();
  }
  return out.take();
}

std::string_view name_of(Journey::Step::State state) {
  return std::array{"ok", "failed", "doubled", "unknown", "not_wanted"}[static_cast<size_t>(state)];
}

std::string journey_report(const Analysis& analysis, const std::vector<Journey>& journeys,
                           const TextStyle& style) {
  Terminal out(style);
  for (const Journey& journey : journeys) {
    const Stream& stream = analysis.streams[journey.stream];
    const MessageRecord& message = journey.message;
    const char* numbered = stream.numbering == Numbering::psn ? "PSN" : "Sequence number";
    const std::string name = message.number ? fmt::format("{} {}", numbered, *message.number)
                                            : fmt::format("Message {}", message.index + 1);
    if (&journey != journeys.data()) out.end_line();
    out.wrap(fmt::format("{} from {} to {}", name, sender_text(stream), group_text(stream)), Ink::bold);
    out.put(fmt::format("message {} of {}, {}, at {}", grouped(message.index + 1), grouped(stream.sent),
                        counted(message.length, "byte"), rfc3339(message.time)),
            Ink::faint)
        .end_line();
    size_t widest = 0;
    for (const Journey::Step& step : journey.steps) widest = std::max(widest, step.where.size());
    for (const Journey::Step& step : journey.steps) {
      constexpr std::array kMarks = {"ok", "LOST", "TWICE", "?", "-"};
      constexpr std::array kInks = {Ink::green, Ink::red, Ink::red, Ink::yellow, Ink::faint};
      const auto state = static_cast<size_t>(step.state);
      std::vector<std::string> frames;
      for (const FrameRef& frame : step.frames) frames.push_back(frame_text(analysis, frame));
      out.put(fmt::format("  {:<6}{:<{}}  ", step.stage, step.where, widest))
          .put(fmt::format("{:<6}", kMarks[state]), kInks[state]);
      out.wrap(frames.empty() ? step.text : fmt::format("{} ({})", step.text, listed(frames)));
    }
  }
  return out.take();
}

}  // namespace mcscope::analyzer
