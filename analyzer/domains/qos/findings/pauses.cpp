// pause-storm: pauses that keep a class standing still.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/readings.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "analyzer/domains/qos/kinds.hpp"
#include "analyzer/domains/qos/state/backpressure.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Storms = std::vector<const Backpressure*>;

Finding storm_finding(const Storms& storms) {
  const auto length = [](const Backpressure* storm) { return storm->when.to - storm->when.from; };
  const Backpressure& longest = *std::ranges::max(storms, {}, length);
  Finding finding{.code = kPauseStorm,
                  .confidence = longest.speed_assumed ? Confidence::possible : Confidence::proven,
                  .summary = backpressure_text(longest),
                  .point = longest.point,
                  .when = Interval{storms.front()->when.from, storms.back()->when.to}};
  finding.fix = longest.direction == wire::Direction::out
                    ? fmt::format(
                          "{} is not emptying its receive buffers: look for a stalled receiver, a slow PCIe "
                          "link or missing memory bandwidth there",
                          longest.port)
                    : "follow the switches' pause counters to the port where the pauses begin, and turn on "
                      "the PFC watchdog";
  for (const Backpressure* storm : storms) {
    finding.count += storm->count;
    if (finding.evidence.size() < 3) {
      finding.evidence.push_back(
          {storm->at, storm->from_counters ? "the pause counters rise" : "the storm's first pause frame"});
    }
  }
  if (storms.size() > 1)
    finding.details.push_back(fmt::format("that is the longest of {} storms", storms.size()));
  if (longest.speed_assumed) {
    finding.details.emplace_back(
        "the link's speed is unknown and was taken as 10 Gb/s; on a faster link each pause is shorter");
  }
  return finding;
}

void add_loss(const Analysis& analysis, const Storms& storms, const Tally& lost, Finding& finding) {
  const PointId point = analysis.places[lost.place].point;
  const auto explains = [&](const Backpressure* storm) {
    return with_slack(storm->when).overlaps(lost.when) && std::ranges::any_of(lost.rows, [&](const Row* row) {
             return holds_up(analysis, *storm, row->stream, point);
           });
  };
  if (std::ranges::none_of(storms, explains)) return;
  if (finding.severity != Severity::error) {
    finding.severity = Severity::error;
    finding.confidence = std::min(finding.confidence, Confidence::likely);
    finding.summary += ", and messages were lost in that time";
    finding.mgid = lost.mgid;
    finding.count = 0;
  }
  if (finding.mgid != lost.mgid) finding.mgid.reset();
  finding.count = std::max(finding.count, lost.count);
  finding.details.push_back(fmt::format("{} missed {} of {}", analysis.place_name(lost.place),
                                        counted(lost.count, "message"), group_text(lost.mgid)));
  if (!lost.evidence.empty() && finding.evidence.size() < 6)
    finding.evidence.push_back(lost.evidence.front());
}

}  // namespace

void diagnose_pause_storms(const Analysis& analysis, Conclusions& out) {
  std::map<std::tuple<std::string, wire::Direction, std::optional<uint8_t>>, Storms> by_class;
  for (const Backpressure& pressure : analysis.state<QosState>()->backpressure) {
    if (pressure.storm) by_class[{pressure.port, pressure.direction, pressure.priority}].push_back(&pressure);
  }
  if (by_class.empty()) return;
  const std::vector<Tally> losses = tally(analysis, Outcome::missing, kPauseStorm);
  for (const auto& [key, storms] : by_class) {
    Finding finding = storm_finding(storms);
    for (const Tally& lost : losses) add_loss(analysis, storms, lost, finding);
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace mcscope::analyzer
