#include "analyzer/attribute/verdict.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The places at which some messages are unknown for one reason.
struct Unknowns {
  std::set<PlaceId> places;
  uint64_t messages = 0;
  const Stream* stream = nullptr;

  std::string names(const Analysis& analysis) const {
    std::vector<std::string> all;
    for (const PlaceId place : places) all.push_back(analysis.place_name(place));
    return listed(all);
  }
};

void ask_about_unknowns(Analysis& analysis) {
  std::map<Code, Unknowns> by_reason;
  for (const Row& row : analysis.rows) {
    for (const Span& span : row.spans) {
      if (span.outcome != Outcome::unknown) continue;
      // Captures never start and stop together; that leaves a question only if one missed the whole stream,
      // or its middle.
      const bool at_an_edge =
          row.received > 0 && (span.between.from == kAlways || span.between.to == kForever);
      if (span.cause == Reason::capture_off && at_an_edge) continue;
      Unknowns& unknowns = by_reason[span.cause];
      unknowns.places.insert(row.place);
      unknowns.messages += span.messages;
      unknowns.stream = &analysis.streams[row.stream];
    }
  }
  for (const auto& [cause, unknowns] : by_reason) {
    const std::string names = unknowns.names(analysis);
    const std::string& point = analysis.point_of(*unknowns.places.begin()).name;
    const std::string messages = counted(unknowns.messages, "message");
    if (cause == Reason::membership_unknown) {
      analysis.open_questions.push_back(
          {fmt::format("{} did not get {} from before the first or after the last arrival there, and nothing "
                       "shows whether it was a member then",
                       names, messages),
           fmt::format("say whose the capture is with --address {}=IP, or that it should get everything with "
                       "--expect {}={}",
                       point, unknowns.stream->group.short_text(), point)});
    } else if (cause == Reason::unaligned) {
      analysis.open_questions.push_back(
          {fmt::format("{} shares no message with the other captures, so their times cannot be compared",
                       names),
           "capture on all hosts at the same time; if their clocks are synchronised, add --same-clock"});
    } else if (cause == Reason::capture_off) {
      analysis.open_questions.push_back(
          {fmt::format("the capture at {} was not running when {} were sent", names, messages),
           "capture on all hosts at the same time"});
    }
  }
}

// A stream that one place alone saw cannot show loss, unless its messages are numbered without gaps.
void ask_for_second_capture(Analysis& analysis) {
  std::vector<const Row*> alone;
  bool compared = false;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const std::span<const Row> rows = rows_of(analysis, id);
    const Stream& stream = analysis.streams[id];
    const bool self_evident = stream.numbering == Numbering::sequence ||
                              (analysis.options.assume_contiguous && stream.numbering == Numbering::psn);
    if (rows.size() == 1 && !self_evident) {
      alone.push_back(rows.data());
    } else if (!rows.empty()) {
      compared = true;
    }
  }
  if (alone.empty() || compared) return;
  const Stream& stream = analysis.streams[alone[0]->stream];
  const bool at_sender = stream.sender_point == analysis.places[alone[0]->place].point;
  const std::string others =
      alone.size() > 1 ? fmt::format(" and {}", counted(alone.size() - 1, "other stream")) : "";
  analysis.open_questions.push_back(
      {fmt::format("only {} saw the stream from {} to {}{}, so loss could not have shown",
                   analysis.place_name(alone[0]->place), sender_text(stream), group_text(stream), others),
       at_sender ? "capture at a receiver at the same time, and analyse both files together"
                 : fmt::format("capture at the sender, {}, at the same time (or at a receiver, if this is "
                               "the sender), and analyse both files together",
                               stream.source.short_text())});
}

std::string scope_of(const Analysis& analysis) {
  std::vector<std::string> parts;
  uint64_t sent = 0;
  for (const Stream& stream : analysis.streams) sent += stream.sent;
  if (sent != 0) {
    parts.push_back(fmt::format("{} in {} at {}", counted(sent, "message"),
                                counted(analysis.streams.size(), "stream"),
                                counted(analysis.points.size(), "point")));
  }
  parts.insert(parts.end(), analysis.checked.begin(), analysis.checked.end());
  return listed(parts, 6);
}

}  // namespace

void give_verdict(Analysis& analysis) {
  ask_about_unknowns(analysis);
  ask_for_second_capture(analysis);
  const std::string scope = scope_of(analysis);
  if (scope.empty()) {
    analysis.open_questions.push_back({analysis.options.groups.empty()
                                           ? "the inputs hold no multicast data, joins or routes to check"
                                           : "the inputs hold nothing of that group",
                                       "capture at the sender and at a receiver while the application runs"});
  }

  const auto is_fault = [](const Finding& finding) {
    return finding.severity != Severity::info && finding.code != kCaptureLoss;
  };
  const auto faults =
      static_cast<uint64_t>(std::count_if(analysis.findings.begin(), analysis.findings.end(), is_fault));
  const auto lossy = std::find_if(analysis.findings.begin(), analysis.findings.end(),
                                  [](const Finding& finding) { return finding.code == kCaptureLoss; });
  if (faults != 0) {
    analysis.verdict = Verdict::faults;
    analysis.headline = std::find_if(analysis.findings.begin(), analysis.findings.end(), is_fault)->summary;
    if (faults > 1) analysis.headline += fmt::format(" (and {})", counted(faults - 1, "more finding"));
  } else if (lossy != analysis.findings.end() || !analysis.open_questions.empty()) {
    analysis.verdict = Verdict::inconclusive;
    const std::string& doubt =
        lossy != analysis.findings.end() ? lossy->summary : analysis.open_questions[0].question;
    analysis.headline = scope.empty() ? doubt : "no fault was found, but " + doubt;
  } else {
    analysis.verdict = Verdict::healthy;
    analysis.headline = "no fault in " + scope;
  }
}

}  // namespace mcscope::analyzer
