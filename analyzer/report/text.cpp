#include <fmt/core.h>

#include <algorithm>

#include "analyzer/report/ledger_text.hpp"
#include "analyzer/report/terminal.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Ink = Terminal::Ink;

constexpr size_t kMostOfOneCode = 8;
constexpr size_t kMostAlike = 3;
constexpr size_t kMostTableLines = 24;

// A Finding or an Incident.
template <class Fault>
void write_fault(Terminal& out, const Analysis& analysis, const Fault& fault) {
  const Ink ink = fault.severity == Severity::error     ? Ink::red
                  : fault.severity == Severity::warning ? Ink::yellow
                                                        : Ink::cyan;
  out.end_line()
      .put(fmt::format("{}[{}]", name_of(fault.severity), fault.code), ink)
      .put(": ")
      .wrap(fault.summary, Ink::bold, 4);
  for (const Evidence& evidence : fault.evidence)
    out.put("  seen: ", Ink::faint)
        .wrap(fmt::format("{}: {}", frame_text(analysis, evidence.at), evidence.note));
  for (const std::string& detail : fault.details) out.put("  note: ", Ink::faint).wrap(detail);
  if (fault.confidence != Confidence::proven && fault.severity != Severity::info)
    out.put("  note: ", Ink::faint).wrap(fmt::format("this is {}, not proven", name_of(fault.confidence)));
  if (!fault.fix.empty()) out.put("  help: ", Ink::green).wrap(fault.fix);
}

// An incident of findings that are alike is told by its first; the others follow.
void write_alike(Terminal& out, const Analysis& analysis, const Incident& incident) {
  const auto others = std::span(incident.findings).subspan(1);
  const size_t shown = out.style().everything ? others.size() : std::min(others.size(), kMostAlike);
  for (const size_t index : others.first(shown)) {
    if (out.style().everything) {
      write_fault(out, analysis, analysis.findings[index]);
    } else {
      out.put("  also: ", Ink::faint).wrap(analysis.findings[index].summary);
    }
  }
  out.omitted(others.size() - shown, "finding");
}

void write_incidents(Terminal& out, const Analysis& analysis) {
  std::map<Code, size_t> counts;
  for (const Incident& incident : analysis.incidents) {
    if (++counts[incident.code] > kMostOfOneCode && !out.style().everything) continue;
    write_fault(out, analysis, incident);
    if (incident.basis == Incident::Basis::same_finding) write_alike(out, analysis, incident);
  }
  for (const auto& [code, count] : counts) {
    if (count > kMostOfOneCode && !out.style().everything)
      out.omitted(count - kMostOfOneCode, fmt::format("{} incident", code));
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

// The worst incident follows at once, so the first line counts them instead of repeating it.
std::string fault_counts(const Analysis& analysis) {
  std::vector<std::string> parts;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    std::vector<std::string> codes;
    uint64_t count = 0;
    for (const Incident& incident : analysis.incidents) {
      if (incident.severity != severity) continue;
      ++count;
      if (std::ranges::count(codes, incident.code.text()) == 0) codes.emplace_back(incident.code.text());
    }
    if (count != 0) parts.push_back(fmt::format("{} ({})", counted(count, name_of(severity)), listed(codes)));
  }
  return listed(parts);
}

void write_coverage(Terminal& out, const Analysis& analysis) {
  std::map<std::pair<Coverage::Stage, bool>, std::vector<PointId>> points;
  std::array<std::vector<std::string>, 2> stages;  // not checked, and checked
  const auto add = [&](Coverage::Stage stage, bool checked, const std::vector<PointId>& at,
                       const std::string& note) {
    const auto has_a_part = [&](const Coverage& other) {
      return other.checked && other.stage == stage &&
             std::ranges::find_first_of(at, other.points) != at.end();
    };
    const bool rest = !checked && std::ranges::any_of(analysis.coverage, has_a_part);
    stages[checked].push_back(fmt::format("{}{}{}{}", rest ? "the rest of " : "", name_of(stage),
                                          at.empty() ? "" : " at " + points_text(analysis, at), note));
  };
  for (const Coverage& one : analysis.coverage) {
    if (out.style().everything) {
      add(one.stage, one.checked, one.points, " (" + one.note + ")");
    } else {
      std::ranges::copy(one.points, std::back_inserter(points[{one.stage, one.checked}]));
    }
  }
  for (const auto& [key, at] : points)
    add(key.first, key.second, points.contains({key.first, !key.second}) ? at : std::vector<PointId>{}, "");
  std::string line =
      stages[1].empty() ? "" : fmt::format("Checked: {}. ", listed(stages[1], stages[1].size()));
  if (!stages[0].empty()) line += fmt::format("Not checked: {}.", listed(stages[0], stages[0].size()));
  out.end_line().wrap(trim(line), Ink::faint);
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
  write_incidents(out, analysis);
  write_ledger(out, analysis);
  for (const auto& domain : analysis.domains) {
    for (const Table& table : domain->tables()) out.table(table, kMostTableLines);
  }
  write_clocks(out, analysis);
  write_coverage(out, analysis);
  if (!analysis.incidents.empty())
    out.end_line()
        .put(fmt::format("For more: mcscope explain {}", analysis.incidents[0].code), Ink::faint)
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
    const bool seen = message.length != 0 ||
                      std::ranges::any_of(message.places, [](const auto& at) { return at.frame.frame != 0; });
    out.put(fmt::format("message {} of {}, {} {}", grouped(message.index + 1), grouped(stream.sent),
                        seen ? counted(message.length, "byte") + ", at" : "in no capture, due about",
                        rfc3339(message.time)),
            Ink::faint)
        .end_line();
    size_t widest = 0;
    size_t stage_width = 6;
    for (const Journey::Step& step : journey.steps) {
      widest = std::max(widest, step.where.size());
      stage_width = std::max(stage_width, step.stage.size() + 1);
    }
    for (const Journey::Step& step : journey.steps) {
      constexpr std::array kMarks = {"ok", "LOST", "TWICE", "?", "-"};
      constexpr std::array kInks = {Ink::green, Ink::red, Ink::red, Ink::yellow, Ink::faint};
      const auto state = static_cast<size_t>(step.state);
      std::vector<std::string> frames;
      for (const FrameRef& frame : step.frames) frames.push_back(frame_text(analysis, frame));
      out.put(fmt::format("  {:<{}}{:<{}}  ", step.stage, stage_width, step.where, widest))
          .put(fmt::format("{:<6}", kMarks[state]), kInks[state]);
      out.wrap(frames.empty() ? step.text : fmt::format("{} ({})", step.text, listed(frames)));
    }
  }
  return out.take();
}

}  // namespace mcscope::analyzer
