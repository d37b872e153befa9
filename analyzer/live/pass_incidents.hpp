// Takes a pass's incidents out of its Analysis, whose numbering of points and inputs does not last.
#pragma once

#include "analyzer/live/incident_tracker.hpp"
#include "analyzer/live/live_input.hpp"

namespace mcscope::analyzer {

// In the order of Analysis::incidents. `inputs` is as Analysis::inputs.
std::vector<PassIncident> pass_incidents(const Analysis& analysis,
                                         std::span<const std::unique_ptr<LiveInput>> inputs);

// When a feed, named as by feed-silent, first came to any place after that time. It looks past the watermark.
std::optional<Time> first_packet(const Analysis& analysis, const std::string& feed, Time after);

// For a host that delivers nothing. `reason` may be empty.
PassIncident absent_host(const std::string& point, const std::string& reason, const Interval& when);

}  // namespace mcscope::analyzer
