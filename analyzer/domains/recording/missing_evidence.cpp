#include "analyzer/domains/recording/missing_evidence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/lone_capture.hpp"
#include "analyzer/domains/recording/kinds.hpp"
#include "base/text.hpp"
#include "wire/events/failure_reasons.hpp"

namespace mcscope::analyzer {

void diagnose_missing_captures(const Analysis& analysis, const std::map<PointId, Evidence>& failures,
                               Conclusions& out) {
  for (PointId id = 0; id < analysis.points.size(); ++id) {
    const Point& point = analysis.points[id];
    const auto failure = failures.find(id);
    if (point.broken_off.empty() && failure == failures.end()) continue;
    Finding finding{.code = kCaptureMissing, .confidence = Confidence::proven, .point = id};
    for (const Row& row : analysis.rows) {
      if (analysis.places[row.place].point == id) finding.count += row.unknown;
    }
    const bool some = !point.broken_off.empty() || !analysis.places[id].watched.empty();
    const char* state = point.broken_off.empty() ? " is incomplete" : " stopped early";
    finding.summary = some ? "the capture at " + point.name + state : point.name + " delivered no capture";
    if (failure != failures.end()) {
      finding.summary += ": " + failure->second.note;
      finding.evidence.push_back({failure->second.at, failure->second.note});
      finding.fix = fmt::format("see that {} is up and that `ssh {} mcscope doctor` works, and collect again",
                                point.name, point.name);
      if (failure->second.note.starts_with(wire::kPortUnclear) ||
          failure->second.note.starts_with(wire::kPortMissed))
        finding.fix = fmt::format("name the port on {} with -i or -d, and capture again", point.name);
    } else {
      finding.summary += ": its agent was killed or is still running, or its file was cut";
      finding.fix =
          "capture again, end the agent with Ctrl-C, SIGTERM or --duration, and copy the file after that";
    }
    for (const Point::BrokenOff& end : point.broken_off) {
      const Time time = point.clock.to_common(end.local);
      finding.when = Interval{time, time}.with(finding.when.value_or(Interval{time, time}));
      if (finding.evidence.size() < 4)
        finding.evidence.push_back({end.at, "the recording ends here, without its final record"});
    }
    out.findings.push_back(std::move(finding));
  }
}

void ask_about_passed_over(const Analysis& analysis, Conclusions& out) {
  if (analysis.passed_over.empty()) return;
  std::vector<std::string> paths;
  paths.reserve(analysis.passed_over.size());
  for (const PassedOver& file : analysis.passed_over) paths.push_back(file.path);
  out.open_questions.push_back(
      {fmt::format("{} {} passed over, and may show a fault ({})", listed(paths),
                   paths.size() == 1 ? "was" : "were", analysis.passed_over[0].reason),
       "bring such a file into a form that mcscope reads; if it is no evidence, move it away or name the "
       "other files one by one"});
}

// Such a point has no row in the ledger, so nothing else speaks of it.
void ask_about_unreadable_points(const Analysis& analysis, Conclusions& out) {
  std::set<PointId> unreadable;
  for (const Input& input : analysis.inputs) {
    if (input.cut_short && !input.copy_of) unreadable.insert(input.points.begin(), input.points.end());
  }
  for (const Place& place : analysis.places) {
    if (std::ranges::any_of(place.blind, [](const BlindInterval& blind) { return !blind.count; }))
      unreadable.insert(place.point);
  }
  for (const Row& row : analysis.rows) unreadable.erase(analysis.places[row.place].point);
  std::erase_if(unreadable, [&](PointId point) { return !analysis.points[point].backend.empty(); });
  if (unreadable.empty() || analysis.streams.empty()) return;
  out.open_questions.push_back(
      {fmt::format(
           "the capture at {} shows no message, but it is cut, damaged or of a kind that cannot be read",
           points_text(analysis, {unreadable.begin(), unreadable.end()})),
       "the warnings say what is wrong with the file; copy it again, or capture there again"});
}

void ask_whether_merged(const Analysis& analysis, Conclusions& out) {
  std::set<InputId> asked;
  for (const Row& row : analysis.rows) {
    const std::vector<Stream::Run>& runs = analysis.streams[row.stream].runs;
    const Feed* const feed = analysis.streams[row.stream].feed.get();
    const bool runs_twice = runs.size() > 1 && runs[0].opening == runs[1].opening &&
                            runs[0].first.input == runs[1].first.input &&
                            (feed == nullptr || feed->announced_runs == 0);
    if ((!is_doubled_as_by_merge(analysis, row) && !runs_twice) || !is_lone_and_unvouched(analysis, row))
      continue;
    const InputId input = analysis.streams[row.stream].sightings[0].markings[0].first.input;
    if (analysis.inputs[input].flattened || !asked.insert(input).second) continue;
    out.open_questions.push_back(
        {fmt::format(
             "{} has many messages more than once, and cannot show whether it is one host's capture; if "
             "mergecap made it of several hosts', the copies are theirs and no fault",
             printable(analysis.inputs[input].path)),
         fmt::format(
             "if so, analyse the hosts' own files, or merge them with `mcscope merge` or `mergecap -I "
             "none`; if it is one host's, say so with --address {}=IP",
             analysis.point_of(row.place).name)});
  }
}

}  // namespace mcscope::analyzer
