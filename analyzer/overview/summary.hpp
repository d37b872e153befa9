// What a view says first: how much went wrong, and how far the evidence reaches.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/overview/labels.hpp"

namespace mcscope::analyzer {

// The incidents follow at once, so for faults it counts them instead of repeating the first.
std::string short_headline(const Analysis& analysis);

// "960 points missed the same 23 messages; suspect: leaf0 port 1". A summary names them all, which takes
// lines.
std::string incident_title(const Analysis& analysis, const Incident& incident);
// For a node, a lane or a heading: "n[01-24]", or "host2 and 39 more" where that would be long.
std::string short_hosts_text(const std::vector<std::string>& names);
std::string short_points_text(const Analysis& analysis, const std::vector<PointId>& points,
                              const Labels& labels = {});
// Its name, with the label of its point.
std::string place_label(const Analysis& analysis, PlaceId place, const Labels& labels);
// "leaf0 port 1"
std::string location_text(const Location& where);

// All of `coverage` for one stage.
struct StageCoverage {
  enum class State : uint8_t { checked, partly, unchecked };
  std::string title;  // "Wire"
  State state = State::checked;
  std::string text;                // "checked at 998 points"
  std::vector<std::string> notes;  // "Not checked at h2 and h3: capture with mcscope there"
};
std::vector<StageCoverage> coverage_by_stage(const Analysis& analysis);

}  // namespace mcscope::analyzer
