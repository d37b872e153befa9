// Which pauses and waits lie on a stream's way.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/core/readings.hpp"
#include "analyzer/domains/qos/state/qos.hpp"

namespace mcscope::analyzer {

// Adds the rises of InfiniBand's PortXmitWait.
void add_transmit_waits(const Analysis& analysis, QosState& state);

// The priority that the stream has at a point, or else where it was first seen.
std::optional<uint8_t> priority_at(const QosState& state, StreamId stream, PointId point);
// Whether the pushback is at the stream's sender or at `point`, and concerns its priority.
bool holds_up(const Analysis& analysis, const Backpressure& pressure, StreamId stream, PointId point);

}  // namespace mcscope::analyzer
