// A and B lines: two streams that carry the same messages under the same numbers.
#pragma once

#include <array>

#include "analyzer/domains/feed/gaps.hpp"

namespace mcscope::analyzer {

struct Lines {
  std::array<StreamId, 2> streams{};
  // Over the sampled messages that both carried: the median of how much later B was, and how often A was
  // first.
  std::optional<Duration> lead;
  double a_first = 0;
  bool same_clock = true;
};

// By what they carry, and by --lines. A stream is in one pair at most. Throws if --lines names no pair.
std::vector<Lines> pair_lines(const Analysis& analysis);

struct LineLosses {
  std::array<std::vector<NumberGap>, 2> spared;  // lost on this line, and carried by the other
  // Lost on this line and not seen on the other. What both lost stands under A only.
  std::array<std::vector<NumberGap>, 2> lost;
  uint64_t both = 0;
  // What the other line carried after this one's last packet.
  std::array<std::optional<NumberGap>, 2> tail;
};

LineLosses compare_lines(const Analysis& analysis, const Lines& lines);

}  // namespace mcscope::analyzer
