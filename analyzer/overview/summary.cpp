#include "analyzer/overview/summary.hpp"

#include <fmt/core.h>

#include <set>

#include "analyzer/core/kinds.hpp"
#include "base/host_ranges.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr size_t kLongestNames = 24;

}  // namespace

std::string short_hosts_text(const std::vector<std::string>& names) {
  std::string all = hosts_text(names);
  if (all.size() <= kLongestNames || names.size() < 2) return all;
  const auto in_counting_order = [](std::string_view name) {
    return std::tuple(name.substr(0, name.find_first_of("0123456789")), name.size(), name);
  };
  return fmt::format("{} and {} more", *std::ranges::min_element(names, {}, in_counting_order),
                     grouped(names.size() - 1));
}

std::string short_points_text(const Analysis& analysis, const std::vector<PointId>& points,
                              const Labels& labels) {
  std::vector<std::string> names;
  for (const PointId point : points) names.push_back(labels.of(analysis.points[point].name));
  return short_hosts_text(names);
}

std::string place_label(const Analysis& analysis, PlaceId place, const Labels& labels) {
  const std::string& point = analysis.point_of(place).name;
  const std::string name = analysis.place_name(place);
  return name.starts_with(point) ? labels.of(point) + name.substr(point.size()) : name;
}

std::string short_headline(const Analysis& analysis) {
  if (analysis.verdict != Verdict::faults) return analysis.headline;
  std::map<Severity, uint64_t> counts;
  std::set<PointId> named;
  bool all_named = true;
  for (const Incident& incident : analysis.incidents) {
    ++counts[incident.severity];
    if (incident.severity == Severity::info) continue;
    named.insert(incident.points.begin(), incident.points.end());
    all_named &= !incident.points.empty();
  }
  std::vector<std::string> parts;
  for (const Severity severity : {Severity::error, Severity::warning}) {
    if (counts[severity] != 0) parts.push_back(counted(counts[severity], name_of(severity)));
  }
  if (!all_named || named.empty()) return listed(parts);
  return fmt::format("{} at {}", listed(parts),
                     named.size() <= 2 ? points_text(analysis, {named.begin(), named.end()})
                                       : fmt::format("{} of {}", grouped(named.size()),
                                                     counted(analysis.points.size(), "point")));
}

std::string location_text(const Location& where) {
  if (!where.port_name.empty()) return fmt::format("{} port {}", where.node, where.port_name);
  return where.port ? fmt::format("{} port {}", where.node, *where.port) : where.node;
}

std::string incident_title(const Analysis& analysis, const Incident& incident) {
  if (incident.basis == Incident::Basis::same_finding) return incident.summary;
  std::string points = points_text(analysis, incident.points);
  if (points.size() > kLongestNames && incident.points.size() > 1)
    points = counted(incident.points.size(), "point");
  const bool independent = incident.basis == Incident::Basis::independent;
  const bool shared = !independent && incident.points.size() > 1;
  const std::string messages = incident.share_text() + counted(incident.count, "message");
  const std::string title = incident.code == kFabricLoss
                                ? fmt::format("{} missed {}", points, messages)
                                : fmt::format("{} got {} more than once", points, messages);
  if (!incident.where)
    return title + (independent ? ", each on its own" : shared ? ", so they share a link" : "");
  if (!incident.lies_in_several_places()) {
    const size_t others = incident.where->alternatives.size();
    return fmt::format("{}; suspect: {}{}", title, location_text(*incident.where),
                       others == 0 ? "" : ", or " + counted(others, "other link"));
  }
  std::vector<std::string> suspects;
  suspects.reserve(incident.parts.size());
  for (const FailedPart& part : incident.parts) {
    const size_t rivals = part.where.alternatives.size();
    suspects.push_back(location_text(part.where) +
                       (rivals == 0 ? "" : fmt::format(" (or {})", counted(rivals, "other link"))));
  }
  return fmt::format("{}; suspects: {}", title, listed(suspects, 3));
}

std::vector<StageCoverage> coverage_by_stage(const Analysis& analysis) {
  constexpr std::array kTitles{"Join", "Route", "Wire", "Socket", "QP"};
  std::vector<StageCoverage> stages;
  for (size_t stage = 0; stage < kTitles.size(); ++stage) {
    StageCoverage sum{kTitles[stage]};
    std::map<bool, std::set<PointId>> points;  // by whether they were checked
    for (const Coverage& one : analysis.coverage) {
      if (static_cast<size_t>(one.stage) != stage) continue;
      points[one.checked].insert(one.points.begin(), one.points.end());
      sum.notes.push_back(fmt::format("{}{}: {}", one.checked ? "Checked" : "Not checked",
                                      one.points.empty() ? "" : " at " + points_text(analysis, one.points),
                                      one.note));
    }
    if (points.empty()) continue;
    const auto at = [&](bool checked) {
      return points[checked].empty() ? "" : " at " + counted(points[checked].size(), "point");
    };
    sum.state = points.size() == 2      ? StageCoverage::State::partly
                : points.contains(true) ? StageCoverage::State::checked
                                        : StageCoverage::State::unchecked;
    sum.text = points.size() == 2      ? "not fully checked" + at(false)
               : points.contains(true) ? "checked" + at(true)
                                       : "not checked";
    stages.push_back(std::move(sum));
  }
  return stages;
}

}  // namespace mcscope::analyzer
