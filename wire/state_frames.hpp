// A recording without an end must forget. This says which of its old frames still describe the present.
#pragma once

#include <span>
#include <vector>

#include "wire/frame.hpp"

namespace mcscope::wire {

// For frames other than data, in their recording's order. Of each socket, join, address or repeated report it
// chooses the last word, and none that only counts what happened. The number that it chooses has a bound.
std::vector<bool> choose_state_frames(std::span<const Frame> frames);

}  // namespace mcscope::wire
