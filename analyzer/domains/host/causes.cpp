#include "analyzer/domains/host/causes.hpp"

#include "analyzer/domains/host/kinds.hpp"
#include "analyzer/domains/host/state/obstacles.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer::host {
namespace {

// Completions are stamped further apart than this, and aligning clocks rounds by less.
constexpr Duration kSameStamp = 3;
// A program that ends this soon after its last poll had finished with the group.
constexpr Duration kWindingDown = kSecond;

bool is_meant_for(const QpState& qp, const Misdelivery& message) {
  const Stream& stream = message.stream;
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
        (!rule.vlan || !message.marking.vlan || rule.vlan == message.marking.vlan))
      return true;
  }
  return !has_rule;
}

// A receive that fails stops the QP on most adapters, and is polled some time after the message came.
Code of_failures(const Misdelivery& message, const QpState& qp, const QueueState& queue) {
  const size_t needed = message.length + (qp.raw_packet ? 0 : wire::kGrhSize);
  if (queue.posted() != 0 && needed > queue.largest) return kBufferTooSmall;
  for (const auto& [time, at, failure] : qp.failures) {
    if (failure.sent || time < message.between.from || time > message.between.to) continue;
    const bool too_small = failure.status == wire::FailedCompletions::kLengthError ||
                           message.stream.longest + wire::kGrhSize > failure.buffer_size.value_or(UINT32_MAX);
    return too_small ? kBufferTooSmall : kQpNotReady;
  }
  return {};
}

bool found_no_buffer(const Misdelivery& message, const QueueState& queue, Duration slack) {
  // A message that came before the previous arrival was polled is given that poll's time, which is too late.
  const Time least = message.time == message.between.from ? kAlways : message.time - slack;
  // Of the buffers that were filled between the stream's arrivals, the first that was posted after it came.
  const auto late =
      std::partition_point(queue.late.begin(), queue.late.end(), [&](const QueueState::Late& one) {
        return one.previous < message.between.from - kSameStamp || one.posted <= least;
      });
  if (late != queue.late.end() && late->previous < message.between.to - kSameStamp) {
    const bool follows_last_arrival = late->previous <= message.between.from + kSameStamp;
    if (follows_last_arrival || late->earliest <= message.time + slack) return true;
  }
  return message.between.to == kForever && queue.outstanding() == 0;
}

}  // namespace

Causes::Causes(const Analysis& analysis, const HostState& state) : analysis_(analysis), state_(state) {
  for (const Stream& stream : analysis.streams) {
    const QpState* sender = state.sender_of(stream, stream.when.from);
    const QueueState* queue = sender != nullptr ? state.queue_of(*sender) : nullptr;
    if (queue != nullptr && queue->posted() == 0) mere_senders_.insert(sender);
    if (const auto limited = limited_sender(analysis, stream)) limited_senders_[&stream] = *limited;
  }
  for (const Obstacle& obstacle : state.obstacles) {
    const QpState& qp = state.qps[obstacle.qp];
    by_qp_.emplace(std::pair(&qp, obstacle.group), &obstacle);
    if (obstacle.code == kNoIpMembership)
      without_ip_join_.emplace(std::pair(qp.point, obstacle.group), obstacle.when);
  }
}

Duration Causes::slack(const Misdelivery& message) const {
  return message.reached_port == true ? 0 : analysis_.point_of(message.place).clock.uncertainty;
}

bool Causes::both_limited(const Misdelivery& message) const {
  const auto sender = limited_senders_.find(&message.stream);
  return sender != limited_senders_.end() &&
         limited_receiver(analysis_, message.stream, sender->second, analysis_.places[message.place].point);
}

Code Causes::of_missing(const Misdelivery& message) const {
  if (analysis_.places[message.place].kind != PlaceKind::qp && both_limited(message)) return kPkeyMismatch;
  if (state_.qps.empty()) return {};
  const QpState* qp = state_.qp_at(message.place, message.time);
  if (qp != nullptr && (mere_senders_.contains(qp) || !is_meant_for(*qp, message))) return Reason::not_wanted;
  const QpState* sender = state_.sender_of(message.stream, message.time);
  if (sender != nullptr && !message.on_any_wire && message.length > sender->mtu.value_or(UINT32_MAX))
    return kOverMtu;
  if (qp == nullptr) return at_port(message);
  if (qp == sender && qp->blocks_loopback) return Reason::not_wanted;
  return at_qp(message, *qp);
}

// Without the port's capture, another QP of the host that got no more than was sent shows that one copy came.
Code Causes::of_duplicate(const Misdelivery& message) const {
  const Place& place = analysis_.places[message.place];
  if (place.kind != PlaceKind::qp) return {};
  std::optional<uint64_t> sent;
  for (const Stream::Sighting& sighting : message.stream.sightings)
    if (analysis_.places[sighting.place].kind == PlaceKind::sending) sent = sighting.packets;
  const bool witnessed = std::ranges::any_of(message.stream.sightings, [&](const Stream::Sighting& sighting) {
    const Place& other = analysis_.places[sighting.place];
    return sighting.place != message.place && other.kind == PlaceKind::qp && other.point == place.point &&
           sighting.packets == sent;
  });
  return witnessed ? kHostDuplicate : Code{};
}

Code Causes::at_port(const Misdelivery& message) const {
  const PointId point = analysis_.places[message.place].point;
  if (message.stream.sender_point == point) return {};
  for (auto [entry, end] = without_ip_join_.equal_range({point, message.stream.group}); entry != end;
       ++entry) {
    // Arrivals on both sides show that the switch floods the group.
    const Interval& when = entry->second;
    if (when.contains(message.time) &&
        !(when.contains(message.between.from) && when.contains(message.between.to)))
      return kNoIpMembership;
  }
  return {};
}

Code Causes::at_qp(const Misdelivery& message, const QpState& qp) const {
  const QueueState* queue = state_.queue_of(qp);
  const Code obstacle = of_obstacle(message, qp, false);
  const Code failure = queue != nullptr ? of_failures(message, qp, *queue) : Code{};
  // A QP that a short buffer stopped is not ready because of that.
  if (!obstacle.empty() && (obstacle != kQpNotReady || failure.empty() || qp.failures.empty()))
    return obstacle;
  if (const Code keys = of_keys(message, qp); !keys.empty()) return keys;
  if (const Code membership = of_obstacle(message, qp, true); !membership.empty()) return membership;
  if (!failure.empty()) return failure;
  if (!qp.raw_packet && message.length > qp.mtu.value_or(UINT32_MAX)) return kOverMtu;
  return queue != nullptr ? of_queue(message, qp, *queue) : Code{};
}

Code Causes::of_obstacle(const Misdelivery& message, const QpState& qp, bool ip_membership) const {
  const Interval due{message.time - slack(message), message.time + slack(message)};
  for (const Gid& group : {message.stream.mgid, ip_group_of(message.stream.mgid).value_or(Gid{})}) {
    for (auto [entry, end] = by_qp_.equal_range({&qp, group}); entry != end; ++entry) {
      const Obstacle& obstacle = *entry->second;
      if ((obstacle.code == kNoIpMembership) != ip_membership || !obstacle.when.overlaps(due)) continue;
      const bool flooded = obstacle.when.contains(message.between.from) &&
                           (message.reached_port == true || obstacle.when.contains(message.between.to));
      if (!ip_membership || !flooded) return obstacle.code;
    }
  }
  return {};
}

Code Causes::of_keys(const Misdelivery& message, const QpState& qp) const {
  if (qp.raw_packet) return {};
  std::optional<uint16_t> pkey = message.on_any_wire ? message.marking.pkey : std::nullopt;
  if (const QpState* sender = state_.sender_of(message.stream, message.time)) {
    if (const auto* set = sender->pkey.near(message.time)) pkey = set->value;
  }
  const auto* own_pkey = qp.pkey.near(message.time);
  if (pkey && own_pkey != nullptr && !pkeys_match(*pkey, own_pkey->value)) return kPkeyMismatch;
  const auto* own_qkey = qp.qkey.near(message.time);
  if (message.marking.qkey && own_qkey != nullptr && *message.marking.qkey != own_qkey->value)
    return kQkeyMismatch;
  return {};
}

Code Causes::of_queue(const Misdelivery& message, const QpState& qp, const QueueState& queue) const {
  if (found_no_buffer(message, queue, slack(message))) return kReceiveQueueEmpty;
  if (message.between.to != kForever || message.time + slack(message) < queue.drained) return {};
  // It came after the CQ was last found empty, so it may still be there; but an event would have woken a
  // waiter.
  if (qp.waits_for_events && queue.drained >= queue.polled - kMicrosecond &&
      !(qp.destroyed && qp.life.to - message.time < kSettingUp))
    return {};
  const bool finished = qp.destroyed && qp.life.to - std::max({queue.drained, queue.polled}) < kWindingDown;
  return finished ? Reason::after_leave : Reason::not_polled;
}

}  // namespace mcscope::analyzer::host
