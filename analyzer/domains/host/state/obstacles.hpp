#pragma once

#include "analyzer/domains/host/state/records.hpp"

namespace mcscope::analyzer::host {

// A program may attach a QP just before it makes it ready, and stop it just before it detaches.
constexpr Duration kSettingUp = 250 * kMillisecond;

bool can_receive(wire::QpPhase phase);

// Fills HostState::obstacles, the most basic cause first.
void find_obstacles(const Analysis& analysis, const KernelFacts& facts, HostState& state);

}  // namespace mcscope::analyzer::host
