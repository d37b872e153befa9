// A and B lines: two streams that carry the same messages under the same numbers.
#pragma once

#include <array>

#include "analyzer/domains/feed/handovers.hpp"

namespace mcscope::analyzer {

struct Lines {
  std::array<StreamId, 2> streams{};  // of each line, the one that shows best that they are a pair
  // Over the sampled messages that both carried: the median of how much later B was, and how often A was
  // first.
  std::optional<Duration> lead;
  double a_first = 0;
  bool same_clock = true;
};

// By what they carry, and by --lines. A line is in one pair at most. Throws if --lines names no pair.
std::vector<Lines> pair_lines(const Analysis& analysis, const std::vector<Line>& all);

const Line& line_with(const std::vector<Line>& all, StreamId stream);

// A time outside a line's runs in which the other line carried messages. No gap in its numbers shows them.
struct Absence {
  enum class Kind : uint8_t { late_start, between_runs, early_end };

  Kind kind = Kind::early_end;
  StreamId stream = 0;
  Interval when;
  uint64_t count = 0;
  bool at_least = false;
};

struct LineLosses {
  std::array<std::vector<NumberGap>, 2> spared;  // lost on this line, and carried by the other
  // Lost on this line and not seen on the other. What both lost stands under A only.
  std::array<std::vector<NumberGap>, 2> lost;
  uint64_t both = 0;
  std::array<std::vector<Absence>, 2> absences;
  // A late start, where nothing shows that the line was wanted before.
  std::array<std::optional<Absence>, 2> perhaps_unwanted;
};

LineLosses compare_lines(const Analysis& analysis, const std::vector<Line>& all, const Lines& lines);

}  // namespace mcscope::analyzer
