// Identifiers and small values that all stages share. Times are on the analysis's common clock unless they
// say otherwise.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "wire/gid.hpp"

namespace mcscope::analyzer {

// Indexes into the Analysis's lists.
using InputId = uint32_t;
using PointId = uint32_t;
using PlaceId = uint32_t;
using StreamId = uint32_t;

// A frame of a capture or a line of a text input, from 1. 0 is the input as a whole.
struct FrameRef {
  InputId input = 0;
  uint64_t frame = 0;

  auto operator<=>(const FrameRef&) const = default;
};

struct Evidence {
  FrameRef at;
  std::string note;
};

// Both ends belong to it.
struct Interval {
  Time from = kAlways;
  Time to = kForever;

  bool operator==(const Interval&) const = default;
  bool contains(Time time) const { return from <= time && time <= to; }
  bool overlaps(const Interval& other) const { return from <= other.to && other.from <= to; }
  // The least interval that holds both.
  Interval with(const Interval& other) const { return {std::min(from, other.from), std::max(to, other.to)}; }
};

// Sorted intervals that do not touch.
class IntervalSet {
 public:
  void add(Interval interval);
  bool contains(Time time) const { return overlaps({time, time}); }
  bool overlaps(const Interval& interval) const;
  // Whether one of them holds all of `interval`.
  bool covers(const Interval& interval) const;
  bool empty() const { return intervals_.empty(); }
  auto begin() const { return intervals_.begin(); }
  auto end() const { return intervals_.end(); }

 private:
  std::vector<Interval> intervals_;
};

}  // namespace mcscope::analyzer
