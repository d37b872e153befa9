#include "analyzer/domains/qos/state/backpressure.hpp"

#include <algorithm>

#include "analyzer/core/fabric.hpp"
#include "analyzer/domains/qos/state/flows.hpp"
#include "wire/flow_control.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Direction;

// Where the link's speed is unknown. A pause that ends with a resume frame does not depend on it.
constexpr uint64_t kAssumedBitsPerSecond = 10'000'000'000;
constexpr uint64_t kLeastBitsPerSecond = 1'000'000;

bool mostly_stalled(const Backpressure& slice) {
  return slice.storm || (slice.stalled && *slice.stalled * 2 >= slice.when.to - slice.when.from);
}

void absorb(Backpressure& stretch, const Backpressure& slice) {
  stretch.when.to = std::max(stretch.when.to, slice.when.to);
  stretch.count += slice.count;
  stretch.storm |= slice.storm;
  if (slice.stalled) stretch.stalled = stretch.stalled.value_or(0) + *slice.stalled;
}

bool follows(const Backpressure& stretch, const Backpressure& slice) {
  return slice.when.from - stretch.when.to <= BackpressureTracker::kStormLength;
}

std::vector<Backpressure> joined(const std::vector<Backpressure>& slices,
                                 bool (*kind_of)(const Backpressure&)) {
  std::vector<Backpressure> stretches;
  for (const Backpressure& slice : slices) {
    if (!stretches.empty() && follows(stretches.back(), slice) &&
        kind_of(stretches.back()) == kind_of(slice)) {
      absorb(stretches.back(), slice);
    } else {
      stretches.push_back(slice);
    }
  }
  return stretches;
}

// Whether `other` tells of the same pauses in more detail, as a per-priority counter beside the port's total.
bool repeats(const Backpressure& stretch, const Backpressure& other) {
  if (&stretch == &other || !stretch.from_counters || stretch.kind != other.kind ||
      stretch.point != other.point || stretch.direction != other.direction ||
      !stretch.when.overlaps(other.when) || (stretch.storm && !other.storm)) {
    return false;
  }
  return other.from_counters ? !stretch.priority && other.priority : stretch.priority == other.priority;
}

}  // namespace

BackpressureTracker::Lane& BackpressureTracker::lane_for(const Backpressure& slice) {
  return lanes_[{slice.point.value_or(0), slice.kind, slice.direction, slice.priority, slice.from_counters}];
}

Backpressure BackpressureTracker::slice_at(const Observation& seen, Backpressure::Kind kind) const {
  const Point& point = analysis_.points[seen.point];
  Direction direction = seen.packet.direction;
  if (direction == Direction::unknown && !point.macs.empty()) {
    direction = std::ranges::count(point.macs, seen.packet.source_mac) != 0 ? Direction::out : Direction::in;
  }
  return {.kind = kind,
          .point = seen.point,
          .direction = direction,
          .when = {seen.time, seen.time},
          .at = seen.at};
}

BackpressureTracker::Lane& BackpressureTracker::count_frame(const Backpressure& frame) {
  Lane& lane = lane_for(frame);
  if (lane.slices.empty() || frame.when.from - lane.slices.back().when.from >= kStormLength) {
    lane.slices.push_back(frame);
  }
  ++lane.slices.back().count;
  lane.slices.back().when.to = std::max(lane.slices.back().when.from, frame.when.to);
  return lane;
}

void BackpressureTracker::add_pause(const Observation& seen, std::optional<uint8_t> priority,
                                    uint16_t quanta) {
  Backpressure frame = slice_at(seen, Backpressure::Kind::pause);
  frame.priority = priority;
  // Each frame replaces the timer of the one before, so what is left of that pause is taken back.
  if (Lane& lane = lane_for(frame); lane.paused_until > seen.time) {
    Backpressure& last = lane.slices.back();
    last.stalled = std::max<Duration>(last.stalled.value_or(0) - (lane.paused_until - seen.time), 0);
    last.when.to = std::max(last.when.from, seen.time);
    lane.paused_until = seen.time;
  }
  if (quanta == 0) return;

  const auto speed = speeds_.find(seen.point);
  frame.speed_assumed = speed == speeds_.end() || speed->second < kLeastBitsPerSecond;
  const uint64_t bits_per_second = frame.speed_assumed ? kAssumedBitsPerSecond : speed->second;
  const auto length = static_cast<Duration>(quanta * wire::kBitsPerPauseQuantum * kSecond / bits_per_second);
  frame.when.to += length;
  Lane& lane = count_frame(frame);
  lane.slices.back().stalled = lane.slices.back().stalled.value_or(0) + length;
  lane.paused_until = frame.when.to;
}

void BackpressureTracker::add_cnp(const Observation& seen) {
  count_frame(slice_at(seen, Backpressure::Kind::cnp));
}

void BackpressureTracker::add_counter(const Observation& seen, const wire::CounterMeaning& meaning,
                                      uint64_t rise, Interval when) {
  using enum wire::CounterMeaning::Kind;
  const Backpressure reading{.kind = meaning.kind == cnp         ? Backpressure::Kind::cnp
                                     : meaning.kind == xmit_wait ? Backpressure::Kind::xmit_wait
                                                                 : Backpressure::Kind::pause,
                             .point = seen.point,
                             .direction = meaning.direction,
                             .priority = meaning.priority,
                             .when = when,
                             .from_counters = true,
                             .at = seen.at};
  std::vector<Backpressure>& slices = lane_for(reading).slices;
  if (slices.empty() || slices.back().when.to != when.to) slices.push_back(reading);
  Backpressure& slice = slices.back();
  if (meaning.kind == pause_microseconds) {
    const auto longest = static_cast<uint64_t>((when.to - when.from) / kMicrosecond);
    slice.stalled = static_cast<Duration>(std::min(rise, longest)) * kMicrosecond;
  } else if (meaning.kind == stall_events) {
    slice.storm = true;
  } else {
    slice.count += rise;
  }
}

std::vector<Backpressure> BackpressureTracker::settle() {
  std::vector<Backpressure> all;
  for (const auto& [key, lane] : lanes_) {
    std::vector<Backpressure> stretches = joined(lane.slices, mostly_stalled);
    for (Backpressure& stretch : stretches) {
      stretch.storm = stretch.storm || (mostly_stalled(stretch) && stretch.stalled >= kStormLength);
      stretch.port = analysis_.points[std::get<PointId>(key)].name;
    }
    for (Backpressure& stretch : joined(stretches, [](const Backpressure& each) { return each.storm; })) {
      all.push_back(std::move(stretch));
    }
  }
  std::vector<Backpressure> distinct;
  for (const Backpressure& stretch : all) {
    const auto is_repeated_by = [&](const Backpressure& other) { return repeats(stretch, other); };
    if (!stretch.from_counters || std::ranges::none_of(all, is_repeated_by)) distinct.push_back(stretch);
  }
  return distinct;
}

void add_transmit_waits(const Analysis& analysis, QosState& state) {
  if (!analysis.fabric) return;
  const FabricState& fabric = *analysis.fabric;
  for (NodeId node = 0; node < fabric.nodes.size(); ++node) {
    for (const auto& [number, port] : fabric.nodes[node].ports) {
      for (size_t later = 1; later < port.counters.size(); ++later) {
        const FabricPort::Counters &before = port.counters[later - 1], &after = port.counters[later];
        if (before.values.extended != after.values.extended ||
            after.values.transmit_wait() <= before.values.transmit_wait())
          continue;
        state.backpressure.push_back(
            {.kind = Backpressure::Kind::xmit_wait,
             .point = fabric.nodes[node].is_switch
                          ? std::nullopt
                          : analysis.owner_of(Gid::from_halves(fabric.subnet_prefix, port.guid)),
             .port = fabric.port_name({node, number}),
             .fabric_port = FabricPortId{node, number},
             .direction = wire::Direction::in,
             .when = {before.time, after.time},
             .count = after.values.transmit_wait() - before.values.transmit_wait(),
             .from_counters = true,
             .at = after.at});
      }
    }
  }
}

bool holds_up(const Analysis& analysis, const Backpressure& pressure, StreamId stream, PointId point) {
  if (!pressure.point) return false;
  // A sender that pauses its neighbour holds up what it receives, and a paused receiver what it sends.
  const bool at_sender =
      pressure.point == analysis.streams[stream].sender_point && pressure.direction != wire::Direction::out;
  const bool at_receiver = pressure.point == point && pressure.direction != wire::Direction::in;
  if (!at_sender && !at_receiver) return false;
  const auto priority = priority_at(*analysis.state<QosState>(), stream, *pressure.point);
  return !pressure.priority || !priority || pressure.priority == priority;
}

}  // namespace mcscope::analyzer
