#pragma once

#include <algorithm>
#include <vector>

#include "analyzer/core/basics.hpp"

namespace mcscope::analyzer {

// A value and when it changed. What text says has the time kAlways.
template <class T>
struct History {
  struct Change {
    Time time = 0;
    FrameRef at;
    T value;
  };
  std::vector<Change> changes;

  void set(Time time, FrameRef at, const T& value) {
    if (changes.empty()) return changes.push_back({time, at, value});
    if (!(changes.back().value == value)) changes.push_back({std::max(time, changes.back().time), at, value});
  }
  // The change in force at that time; null before the first.
  const Change* at(Time time) const {
    const auto after = std::ranges::upper_bound(changes, time, {}, &Change::time);
    return after == changes.begin() ? nullptr : &*(after - 1);
  }
  // The same, but the first one stands for earlier times too.
  const Change* near(Time time) const {
    return changes.empty() ? nullptr : at(std::max(time, changes.front().time));
  }
};

}  // namespace mcscope::analyzer
