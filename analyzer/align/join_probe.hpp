// Whether one log shows as one datagram what another shows apart.
#pragma once

#include "analyzer/align/segment_finder.hpp"

namespace mcscope::analyzer {

struct Joins {
  bool shown = false;
  uint16_t size = UINT16_MAX;  // of the least segment
  uint16_t largest = 0;        // segment, which may itself be joined
  uint16_t divisor = 0;        // of all the joined datagrams' and segments' lengths
  bool untiled = false;        // some joined datagram is not made of the witness's whole ones
  bool tiled_by_longest = false;
};

// The log's first part tells, unless its lengths are suspicious. A `thorough` probe also searches the rest
// for sure joins. `plain_longest` is the longest datagram that every log has.
Joins probe_joins(TimedLog own, const Witness& witness, uint16_t plain_longest, bool thorough);

}  // namespace mcscope::analyzer
