// The switches on the way to each receiver, as far as tables, cabling or LLDP show them.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

struct PathStep {
  // The switch, or each that it may be, by identity and with its name. None for the receiver itself.
  std::map<std::string, std::string> switches;
  std::vector<Location> links;  // that may lead there; none if the way is not known
};

// Each ends with its receiver, and is the way of the streams that it wanted: of the first `faulty` ones if it
// wanted any of those. `streams` come worst first. They are of one sender, or else `one_sender` is false and
// only the last switch counts. The tables are taken as they were at `time`.
std::vector<std::vector<PathStep>> switch_paths(const Analysis& analysis, std::span<const StreamId> streams,
                                                size_t faulty, bool one_sender,
                                                std::span<const PointId> receivers, Time time);

}  // namespace mcscope::analyzer
