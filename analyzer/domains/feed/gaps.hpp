// The numbers of a stream that no capture has.
#pragma once

#include "analyzer/core/analysis.hpp"

namespace mcscope::analyzer {

// Consecutive unwrapped numbers of one run.
struct NumberGap {
  size_t run = 0;
  int64_t first = 0;
  int64_t last = 0;
  uint64_t count = 0;  // less than they span where old gaps were folded into one
  Interval when;
  FrameRef before;   // the packet that they should have followed
  bool lost = true;  // some place that wanted them was watched then, and nothing else explains it

  uint64_t index = 0;  // of its first message in the stream
  StreamId stream = 0;
  // It lies before the stream's first packet, which is then `before`, so the ledger does not have it.
  bool at_handover = false;
  bool unwanted = false;  // a port's ledger says so, which it also does of what another sender delivered

  bool folded() const { return count != static_cast<uint64_t>(last - first + 1); }
  // Its numbers from `from` to `to`.
  NumberGap part(int64_t from, int64_t to) const;
};

// The lost ones in order and without overlaps; then the unwanted ones and the others, each likewise.
std::vector<NumberGap> gaps_of(const Analysis& analysis, StreamId id);
// What that leaves out: line-loss behind the watermark, where the folded gaps cannot be compared again.
std::vector<NumberGap> final_line_losses(const Analysis& analysis, StreamId id);

}  // namespace mcscope::analyzer
