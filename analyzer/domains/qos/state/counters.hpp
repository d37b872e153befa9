// Which discard counters, error counters and pauses lie on a stream's way, and how much loss they account
// for.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/domains/qos/state/qos.hpp"

namespace mcscope::analyzer {

// Adds the rises between readings of InfiniBand's PortCounters.
void add_fabric_counters(const Analysis& analysis, QosState& state);

using Rises = std::vector<const DropRise*>;

// From the sender's port to the point's, within `when`.
Rises rises_on_way(const Analysis& analysis, const Stream& stream, PointId point, Interval when);
// A port counts one packet in several counters, so its largest total stands for it.
uint64_t packets_counted(const Rises& rises);
bool is_adapter_drop(const DropRise& rise);

// The priority that the stream has at a point, or else where it was first seen.
std::optional<uint8_t> priority_at(const QosState& state, StreamId stream, PointId point);
// Whether the pushback is at the stream's sender or at `point`, and concerns its priority.
bool holds_up(const Analysis& analysis, const Backpressure& pressure, StreamId stream, PointId point);

// Counters are read late, and another host's clock is only near ours.
Interval with_slack(Interval when);

}  // namespace mcscope::analyzer
