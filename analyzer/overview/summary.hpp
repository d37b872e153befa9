// What a view says first: how much went wrong, and how far the evidence reaches.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// The incidents follow at once, so for faults it counts them instead of repeating the first.
std::string short_headline(const Analysis& analysis);

// "960 points missed the same 23 messages; suspect: leaf0 port 1". A summary names them all, which takes
// lines.
std::string incident_title(const Analysis& analysis, const Incident& incident);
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
