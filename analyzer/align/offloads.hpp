#pragma once

#include "analyzer/align/alignment.hpp"

namespace mcscope::analyzer {

// Whether one log has datagrams long enough to be two of the other's.
inline bool may_be_joined(const ArrivalLog& a, const ArrivalLog& b) {
  return std::max(a.longest, b.longest) >= 2 * std::min(a.longest, b.longest);
}

// With UDP_SEGMENT or UDP_GRO, a capture shows several datagrams as one. Where another place shows them
// apart, this cuts such arrivals into their segments, and takes the numbers from all of the stream's logs. It
// needs the clocks.
void split_offloads(const Analysis& analysis, StreamLogs& stream, Spool& spool);

}  // namespace mcscope::analyzer
