#include "analyzer/attribute/verdict.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/attribute/coverage.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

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

// "whole on the wire at 3 points; the programs were not observed"
std::string reach_text(const Analysis& analysis) {
  const auto points = [&](Coverage::Stage stage, bool checked) {
    std::vector<PointId> all;
    for (const Coverage& one : analysis.coverage) {
      if (one.stage == stage && one.checked == checked)
        all.insert(all.end(), one.points.begin(), one.points.end());
    }
    return all;
  };
  std::vector<std::string> whole;
  std::vector<PointId> unobserved;
  if (const size_t count = points(Coverage::Stage::wire, true).size())
    whole.push_back("on the wire at " + counted(count, "point"));
  const size_t on_the_wire = whole.size();
  for (const auto& [stage, name] :
       {std::pair(Coverage::Stage::socket, "sockets"), std::pair(Coverage::Stage::qp, "QPs")}) {
    if (const size_t count = points(stage, true).size())
      whole.push_back(fmt::format("into the {} at {}", name, counted(count, "point")));
    std::ranges::copy(points(stage, false), std::back_inserter(unobserved));
  }
  if (whole.empty()) return "; no delivery was checked";
  std::string text = ": whole " + listed(whole);
  if (on_the_wire == 0) text += "; the way to the host was not checked";
  if (unobserved.empty()) return text;
  return text + (whole.size() == on_the_wire ? "; the programs were not observed"
                                             : fmt::format("; the programs at {} were not observed",
                                                           points_text(analysis, unobserved)));
}

// Captures never start and stop together, but "whole" must not hide that one covered much less.
std::string unknown_text(const Analysis& analysis) {
  std::map<PointId, std::pair<uint64_t, uint64_t>> by_point;
  for (const Row& row : analysis.rows) {
    if (analysis.places[row.place].kind != PlaceKind::wire) continue;
    auto& [unknown, sent] = by_point[analysis.places[row.place].point];
    unknown += row.unknown;
    sent += row.sent;
  }
  std::vector<PointId> partial;
  for (const auto& [point, counts] : by_point) {
    if (counts.first > counts.second / 10) partial.push_back(point);
  }
  return partial.empty() ? ""
                         : "; over a tenth of the messages are unknown at " + points_text(analysis, partial);
}

}  // namespace

std::pair<Verdict, std::string> verdict_of(const Analysis& analysis) {
  const std::vector<Incident>& incidents = analysis.incidents;
  const auto is_alarm = [](const Incident& one) { return one.severity != Severity::info; };
  // What went wrong with a recording says nothing against the fabric.
  const auto is_fault = [&](const Incident& one) {
    return is_alarm(one) && one.code->stage != Stage::capture;
  };
  if (const auto faults = static_cast<uint64_t>(std::ranges::count_if(incidents, is_fault))) {
    const std::string& worst = std::ranges::find_if(incidents, is_fault)->summary;
    return {Verdict::faults,
            faults == 1 ? worst : fmt::format("{} (and {})", worst, counted(faults - 1, "more incident"))};
  }
  const std::string scope = scope_of(analysis);
  const auto spoilt = std::ranges::find_if(incidents, is_alarm);
  if (spoilt == incidents.end() && analysis.open_questions.empty())
    return {Verdict::healthy, "no fault in " + scope + reach_text(analysis) + unknown_text(analysis) +
                                  unrecorded_text(analysis)};
  const std::string& doubt =
      spoilt != incidents.end() ? spoilt->summary : analysis.open_questions[0].question;
  return {Verdict::inconclusive, scope.empty() ? doubt : "no fault was found, but " + doubt};
}

}  // namespace mcscope::analyzer
