#include "analyzer/track/host/causes.hpp"

#include "analyzer/track/host/obstacles.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer::host {
namespace {

// Completions are stamped further apart than this, and aligning clocks rounds by less.
constexpr Duration kSameStamp = 3;
// A program that ends this soon after its last poll had finished with the group.
constexpr Duration kWindingDown = kSecond;

bool is_meant_for(const QpState& qp, const Fate& fate) {
  const Stream& stream = fate.stream;
  if (!qp.raw_packet) return stream.qpn.has_value();
  bool has_rule = false;
  for (const Attachment& attachment : qp.attachments) {
    if (attachment.mgid != stream.group) continue;
    if (!attachment.rule) return true;
    has_rule = true;
    const wire::FlowRule& rule = *attachment.rule;
    const uint16_t port = stream.group_port.value_or(wire::kRoceUdpPort);
    if (rule.destination_port.value_or(port) == port &&
        rule.source.value_or(stream.source) == stream.source &&
        (!rule.source_port || rule.source_port == stream.source_port) &&
        (!rule.vlan || !fate.marking.vlan || rule.vlan == fate.marking.vlan))
      return true;
  }
  return !has_rule;
}

// A receive that fails stops the QP on most adapters, and is polled some time after the message came.
Code of_failures(const Fate& fate, const QpState& qp, const QueueState& queue) {
  const size_t needed = fate.length + (qp.raw_packet ? 0 : wire::kGrhSize);
  if (queue.posted() != 0 && needed > queue.largest) return host_code::kTooSmall;
  for (const auto& [time, at, failure] : qp.failures) {
    if (failure.sent || time < fate.between.from || time > fate.between.to) continue;
    const bool too_small = failure.status == wire::FailedCompletions::kLengthError ||
                           fate.stream.longest + wire::kGrhSize > failure.buffer_size.value_or(UINT32_MAX);
    return too_small ? host_code::kTooSmall : host_code::kNotReady;
  }
  return {};
}

bool found_no_buffer(const Fate& fate, const QueueState& queue, Duration slack) {
  // A message that came before the previous arrival was polled is given that poll's time, which is too late.
  const Time least = fate.time == fate.between.from ? kAlways : fate.time - slack;
  // Of the buffers that were filled between the stream's arrivals, the first that was posted after it came.
  const auto late =
      std::partition_point(queue.late.begin(), queue.late.end(), [&](const QueueState::Late& one) {
        return one.previous < fate.between.from - kSameStamp || one.posted <= least;
      });
  if (late != queue.late.end() && late->previous < fate.between.to - kSameStamp) {
    const bool follows_last_arrival = late->previous <= fate.between.from + kSameStamp;
    if (follows_last_arrival || late->earliest <= fate.time + slack) return true;
  }
  return fate.between.to == kForever && queue.outstanding() == 0;
}

}  // namespace

Causes::Causes(const Analysis& analysis, const HostState& state) : analysis_(analysis), state_(state) {
  for (const Stream& stream : analysis.streams) {
    const QpState* sender = state.sender_of(stream, stream.when.from);
    const QueueState* queue = sender != nullptr ? state.queue_of(*sender) : nullptr;
    if (queue != nullptr && queue->posted() == 0) mere_senders_.insert(sender);
  }
  for (const Obstacle& obstacle : state.obstacles) {
    const QpState& qp = state.qps[obstacle.qp];
    by_qp_.emplace(std::pair(&qp, obstacle.group), &obstacle);
    if (obstacle.code == host_code::kNoIpMembership)
      without_ip_join_.emplace(std::pair(qp.point, obstacle.group), obstacle.when);
  }
}

Duration Causes::slack(const Fate& fate) const {
  return fate.reached_port == true ? 0 : analysis_.point_of(fate.place).clock.uncertainty;
}

Code Causes::of_missing(const Fate& fate) const {
  const QpState* qp = state_.qp_at(fate.place, fate.time);
  if (qp != nullptr && (mere_senders_.contains(qp) || !is_meant_for(*qp, fate))) return reason::kNotWanted;
  const QpState* sender = state_.sender_of(fate.stream, fate.time);
  if (sender != nullptr && !fate.on_any_wire && fate.length > sender->mtu.value_or(UINT32_MAX))
    return host_code::kOverMtu;
  if (qp == nullptr) return at_port(fate);
  if (qp == sender && qp->blocks_loopback) return reason::kNotWanted;
  return at_qp(fate, *qp);
}

// Without the port's capture, another QP of the host that got no more than was sent shows that one copy came.
Code Causes::of_duplicate(const Fate& fate) const {
  const Place& place = analysis_.places[fate.place];
  if (place.kind != PlaceKind::qp) return {};
  std::optional<uint64_t> sent;
  for (const Stream::Sighting& sighting : fate.stream.sightings)
    if (analysis_.places[sighting.place].kind == PlaceKind::sending) sent = sighting.packets;
  const bool witnessed = std::ranges::any_of(fate.stream.sightings, [&](const Stream::Sighting& sighting) {
    const Place& other = analysis_.places[sighting.place];
    return sighting.place != fate.place && other.kind == PlaceKind::qp && other.point == place.point &&
           sighting.packets == sent;
  });
  return witnessed ? host_code::kDuplicate : Code{};
}

Code Causes::at_port(const Fate& fate) const {
  const PointId point = analysis_.places[fate.place].point;
  if (fate.stream.sender_point == point) return {};
  for (auto [entry, end] = without_ip_join_.equal_range({point, fate.stream.group}); entry != end; ++entry) {
    // Arrivals on both sides show that the switch floods the group.
    const Interval& when = entry->second;
    if (when.contains(fate.time) && !(when.contains(fate.between.from) && when.contains(fate.between.to)))
      return host_code::kNoIpMembership;
  }
  return {};
}

Code Causes::at_qp(const Fate& fate, const QpState& qp) const {
  const QueueState* queue = state_.queue_of(qp);
  const Code obstacle = of_obstacle(fate, qp, false);
  const Code failure = queue != nullptr ? of_failures(fate, qp, *queue) : Code{};
  // A QP that a short buffer stopped is not ready because of that.
  if (!obstacle.empty() && (obstacle != host_code::kNotReady || failure.empty() || qp.failures.empty()))
    return obstacle;
  if (const Code keys = of_keys(fate, qp); !keys.empty()) return keys;
  if (const Code membership = of_obstacle(fate, qp, true); !membership.empty()) return membership;
  if (!failure.empty()) return failure;
  if (!qp.raw_packet && fate.length > qp.mtu.value_or(UINT32_MAX)) return host_code::kOverMtu;
  return queue != nullptr ? of_queue(fate, qp, *queue) : Code{};
}

Code Causes::of_obstacle(const Fate& fate, const QpState& qp, bool ip_membership) const {
  const Interval due{fate.time - slack(fate), fate.time + slack(fate)};
  for (const Gid& group : {fate.stream.mgid, ip_group_of(fate.stream.mgid).value_or(Gid{})}) {
    for (auto [entry, end] = by_qp_.equal_range({&qp, group}); entry != end; ++entry) {
      const Obstacle& obstacle = *entry->second;
      if ((obstacle.code == host_code::kNoIpMembership) != ip_membership || !obstacle.when.overlaps(due))
        continue;
      const bool flooded = obstacle.when.contains(fate.between.from) &&
                           (fate.reached_port == true || obstacle.when.contains(fate.between.to));
      if (!ip_membership || !flooded) return obstacle.code;
    }
  }
  return {};
}

Code Causes::of_keys(const Fate& fate, const QpState& qp) const {
  if (qp.raw_packet) return {};
  std::optional<uint16_t> pkey = fate.on_any_wire ? fate.marking.pkey : std::nullopt;
  if (const QpState* sender = state_.sender_of(fate.stream, fate.time)) {
    if (const auto* set = sender->pkey.near(fate.time)) pkey = set->value;
  }
  const auto* own_pkey = qp.pkey.near(fate.time);
  if (pkey && own_pkey != nullptr && !pkeys_match(*pkey, own_pkey->value)) return host_code::kPkey;
  const auto* own_qkey = qp.qkey.near(fate.time);
  if (fate.marking.qkey && own_qkey != nullptr && *fate.marking.qkey != own_qkey->value)
    return host_code::kQkey;
  return {};
}

Code Causes::of_queue(const Fate& fate, const QpState& qp, const QueueState& queue) const {
  if (found_no_buffer(fate, queue, slack(fate))) return host_code::kQueueEmpty;
  if (fate.between.to != kForever || fate.time + slack(fate) < queue.drained) return {};
  // It came after the CQ was last found empty, so it may still be there; but an event would have woken a
  // waiter.
  if (qp.waits_for_events && queue.drained >= queue.polled - kMicrosecond &&
      !(qp.destroyed && qp.life.to - fate.time < kSettingUp))
    return {};
  const bool finished = qp.destroyed && qp.life.to - std::max({queue.drained, queue.polled}) < kWindingDown;
  return finished ? reason::kAfterLeave : reason::kNotPolled;
}

}  // namespace mcscope::analyzer::host
