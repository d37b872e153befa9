#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// Takes out of each port's log the frames that have the bytes and the stamp of an earlier one, which no link
// can deliver, and counts them in the PlaceLog. Overlapping files and `tcpdump -i any` make them.
void drop_recorded_twice(const Analysis& analysis, std::vector<StreamLogs>& streams, Spool& spool);

}  // namespace mcscope::analyzer
