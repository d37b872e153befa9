#include "analyzer/domains/qos/state/flows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/qos/text/formats.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Transport;

// A capture of a large job has far more QPs than anyone reads about; their markings repeat.
constexpr size_t kMostUnicastFlows = 20'000;

bool same_priority_fields(const Marking& a, const Marking& b) {
  return std::tie(a.ethernet, a.vlan, a.pcp, a.traffic_class, a.sl, a.vl) ==
         std::tie(b.ethernet, b.vlan, b.pcp, b.traffic_class, b.sl, b.vl);
}

void merge_into(std::vector<MarkingUse>& uses, const MarkingUse& use) {
  const auto known = std::ranges::find_if(
      uses, [&](const MarkingUse& each) { return same_priority_fields(each.marking, use.marking); });
  if (known == uses.end()) return uses.push_back(use);
  const bool same_frames =
      known->when.overlaps(use.when) && (known->marking.interface != use.marking.interface ||
                                         known->marking.direction != use.marking.direction);
  known->packets = same_frames ? std::max(known->packets, use.packets) : known->packets + use.packets;
  known->when = known->when.with(use.when);
}

// A VLAN device shows frames without the tag that they have on the wire.
bool capture_hides_tag(const Analysis& analysis, const FlowPriority& entry,
                       std::span<const FlowPriority> flow, const GidSlot* slot) {
  if (vlan_in_name(analysis.point_of(entry.place).port)) return true;
  if (entry.at_sender && slot != nullptr && slot->vlan) return true;
  const Interval around{entry.seen.when.from - kMillisecond, entry.seen.when.to + kMillisecond};
  return std::ranges::any_of(flow, [&](const FlowPriority& other) {
    return other.place == entry.place && other.seen.marking.vlan && other.seen.when.overlaps(around);
  });
}

void judge(FlowPriority& entry, const PortQos& port_qos) {
  const Marking& marking = entry.seen.marking;
  if (marking.transport == Transport::infiniband) return;
  // RoCEv1 is not IP, so ports sort it by PCP whatever they trust.
  if (port_qos.trust == Trust::dscp && marking.transport != Transport::roce_v1) {
    if (marking.traffic_class) entry.priority = port_qos.priority_of_dscp(*marking.traffic_class >> 2);
  } else if (marking.vlan) {
    entry.priority = marking.pcp;
  } else if (entry.untagged) {
    entry.priority = 0;
  }
  if (!entry.priority) return;
  if (port_qos.is_lossless(*entry.priority) || (port_qos.global_pause && !port_qos.has_lossless_class())) {
    entry.lossless = true;
  } else if (port_qos.complete) {
    entry.lossless = false;
  }
}

void judge_over_time(FlowPriority& entry, PointId point, const QosState& state) {
  const auto harm = [](const FlowPriority& each) { return !each.lossless ? 1 : *each.lossless ? 0 : 2; };
  const FlowPriority unjudged = entry;
  const size_t first = state.settings_at(entry.seen.when.from), last = state.settings_at(entry.seen.when.to);
  bool ever_lossless = false;
  for (size_t index = first; index <= last; ++index) {
    FlowPriority then = unjudged;
    then.settings = index;
    judge(then, state.settings[index].ports[point]);
    ever_lossless |= harm(then) == 0;
    if (index == first || harm(then) > harm(entry)) entry = std::move(then);
  }
  entry.partly = ever_lossless && harm(entry) != 0;
}

}  // namespace

void FlowTracker::add_unicast(const Observation& seen) {
  const wire::Packet& packet = seen.packet;
  if (packet.transport == Transport::infiniband) return;
  const UnicastKey key{packet.source, packet.destination, packet.destination_qpn};
  if (unicast_.size() >= kMostUnicastFlows && !unicast_.contains(key)) return;
  std::vector<Stream::Sighting>& sightings = unicast_[key];
  auto sighting = std::ranges::lower_bound(sightings, seen.point, {}, &Stream::Sighting::place);
  if (sighting == sightings.end() || sighting->place != seen.point) {
    sighting = sightings.insert(sighting, {.place = seen.point});
  }
  merge_into(sighting->markings,
             {.marking = marking_of(packet), .packets = 1, .when = {seen.time, seen.time}, .first = seen.at});
}

void FlowTracker::add_handle(const Observation& seen, const wire::AddressHandle& handle) {
  const std::string note = fmt::format("the address handle asks for GID index {}, SL {} and traffic class {}",
                                       handle.gid_index, handle.sl, handle.traffic_class);
  handles_[{handle.source, handle.mgid}].push_back(
      {seen.time, handle.pid, {handle.gid_index, handle.sl, handle.traffic_class, {seen.at, note}}});
}

Asked FlowTracker::asked_for(const Stream& stream) const {
  Asked asked;
  std::optional<uint32_t> pid;
  for (const Stream::Sighting& sighting : stream.sightings) {
    const Place& place = analysis_.places[sighting.place];
    if (place.kind != PlaceKind::sending || sighting.markings.empty()) continue;
    pid = place.pid;
    const MarkingUse& use = sighting.markings.front();
    asked = {.sl = use.marking.sl,
             .traffic_class = use.marking.traffic_class,
             .evidence = {use.first, "posted here"}};
  }
  const auto handles = handles_.find({stream.source, stream.mgid});
  if (!pid || handles == handles_.end()) return asked;
  // Of the process's handles for the group, the last that was there at the first send.
  const Handle* used = nullptr;
  for (const Handle& handle : handles->second) {
    if (handle.pid != *pid || handle.asked.sl != asked.sl.value_or(handle.asked.sl.value_or(0))) continue;
    if (used == nullptr || handle.made <= stream.when.from) used = &handle;
  }
  return used != nullptr ? used->asked : asked;
}

void FlowTracker::add_flow(FlowPriority flow, const std::vector<Stream::Sighting>& sightings,
                           std::optional<PointId> sender, QosState& state) const {
  flow.flow = state.flows.empty() ? 0 : state.flows.back().flow + 1;
  const size_t first = state.flows.size();
  const auto is_wire = [&](const Stream::Sighting& each) {
    return analysis_.places[each.place].kind == PlaceKind::wire;
  };
  const bool on_a_wire = std::ranges::any_of(sightings, is_wire);
  for (const Stream::Sighting& sighting : sightings) {
    // A program's view adds nothing where a wire shows the real headers.
    if (on_a_wire && !is_wire(sighting)) continue;
    std::vector<MarkingUse> uses;
    for (const MarkingUse& use : sighting.markings) merge_into(uses, use);
    const Place& place = analysis_.places[sighting.place];
    for (const MarkingUse& use : uses) {
      flow.place = sighting.place;
      flow.seen = use;
      // Programs and IPoIB devices show no link header, but such groups and LIDs exist only on InfiniBand.
      if (use.marking.transport == Transport::none &&
          (use.marking.dlid.value_or(0) != 0 || pkey_of(flow.destination))) {
        flow.seen.marking.transport = Transport::infiniband;
      }
      flow.at_sender =
          place.kind == PlaceKind::sending || (place.kind == PlaceKind::wire && place.point == sender);
      state.flows.push_back(flow);
    }
  }

  const std::span<FlowPriority> entries = std::span(state.flows).subspan(first);
  const bool is_udp = flow.stream && !analysis_.streams[*flow.stream].qpn;
  const GidTable* table = state.gid_table_of(flow);
  for (FlowPriority& entry : entries) {
    const Marking& marking = entry.seen.marking;
    const GidSlot* slot =
        table != nullptr ? table->find(flow.source, marking.transport != Transport::roce_v1) : nullptr;
    if (slot != nullptr && !is_udp && !entry.asked.gid_index) entry.asked.gid_index = slot->index;
    if (marking.ethernet) {
      entry.untagged = !marking.vlan && !capture_hides_tag(analysis_, entry, entries, slot);
    } else {
      entry.untagged = entry.at_sender && slot != nullptr && table->point && !slot->vlan;
    }
    judge_over_time(entry, analysis_.places[entry.place].point, state);
  }
}

void FlowTracker::settle(QosState& state) const {
  size_t sightings_in_all = 0;
  for (const Stream& stream : analysis_.streams) sightings_in_all += stream.sightings.size();
  state.flows.reserve(sightings_in_all);
  for (StreamId id = 0; id < analysis_.streams.size(); ++id) {
    const Stream& stream = analysis_.streams[id];
    add_flow({.stream = id,
              .source = stream.source,
              .destination = stream.mgid,
              .qpn = stream.qpn,
              .asked = asked_for(stream)},
             stream.sightings, stream.sender_point, state);
  }
  for (const auto& [key, sightings] : unicast_) {
    const auto& [source, destination, qpn] = key;
    std::optional<PointId> sender = analysis_.owner_of(source);
    for (const Stream::Sighting& sighting : sightings) {
      if (!sender && sighting.markings.front().marking.direction == wire::Direction::out)
        sender = sighting.place;
    }
    add_flow({.source = source, .destination = destination, .qpn = qpn}, sightings, sender, state);
  }
  Time end = state.flows.empty() ? kForever : kAlways;
  for (const FlowPriority& flow : state.flows) end = std::max(end, flow.seen.when.to);
  state.reported = state.settings_at(end);
}

std::optional<uint8_t> priority_at(const QosState& state, StreamId stream, PointId point) {
  std::optional<uint8_t> priority;
  const auto key = [](const FlowPriority& flow) { return flow.stream.value_or(UINT32_MAX); };
  for (auto flow = std::ranges::lower_bound(state.flows, stream, {}, key);
       flow != state.flows.end() && flow->stream == stream; ++flow) {
    if (flow->priority && (!priority || flow->place == point)) priority = flow->priority;
  }
  return priority;
}

}  // namespace mcscope::analyzer
