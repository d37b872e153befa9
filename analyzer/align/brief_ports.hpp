#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// A script opens a socket for each datagram, or for each few. A stream for each source port would be lost
// whole, and leave no hole to see, so a host's short-lived ports to one group and port become one stream.
// `streams` is sorted by key, and stays so.
void fold_brief_ports(std::vector<StreamLogs>& streams, Spool& spool);

}  // namespace mcscope::analyzer
