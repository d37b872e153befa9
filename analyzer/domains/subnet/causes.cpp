#include "analyzer/domains/subnet/causes.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "analyzer/domains/subnet/state/route_checks.hpp"

namespace mcscope::analyzer {
namespace {

// An SM that missed the trap finds a changed link at its next sweep.
constexpr Duration kSweepTime = 12 * kSecond;

std::vector<Time> changes_of(const SubnetState& fabric, uint16_t mlid) {
  std::vector<Time> times;
  for (const FabricNode& node : fabric.nodes) {
    if (const auto row = node.table.rows.find(mlid); row != node.table.rows.end()) {
      for (const auto& change : row->second.changes) times.push_back(change.time);
    }
    for (const auto& [number, port] : node.ports) {
      for (const auto& change : port.state.changes) times.push_back(change.time);
      if (const auto* block = node.table.block_of(mlid, number)) times.push_back(block->since);
    }
  }
  std::ranges::sort(times);
  times.erase(std::unique(times.begin(), times.end()), times.end());
  return times;
}

// Where the sender's place is unknown, the member's own switch can still be checked.
Walk walk_from(const SubnetState& fabric, uint16_t mlid, const Gid& sender, Time time) {
  const auto entry = entry_of(fabric, sender);
  return entry ? walk_route(fabric, mlid, *entry, time) : Walk{.unknown = {0}};
}

// When the stream was last seen with this DLID.
Time last_use(const Stream& stream, uint16_t dlid) {
  Time last = kAlways;
  for (const Stream::Sighting& sighting : stream.sightings) {
    for (const MarkingUse& use : sighting.markings) {
      if (use.marking.dlid == dlid) last = std::max(last, use.when.to);
    }
  }
  return last;
}

}  // namespace

FabricCauses::FabricCauses(const Analysis& analysis, const SubnetState& fabric)
    : analysis_(analysis), fabric_(fabric) {
  absl::flat_hash_set<Gid> likenesses;
  for (const Stream& stream : analysis.streams) {
    streams_.push_back({group_of(fabric, stream), sender_port_of(fabric, stream)});
    const FabricGroup* group = streams_.back().group;
    likenesses.insert(likeness_of(group != nullptr ? group->mgid : stream.mgid));
    if (group != nullptr) sent_to_.insert(group->mgid);
  }
  if (streams_.empty()) return;
  for (const FabricGroup& group : fabric.groups) {
    const bool is_alike = likenesses.contains(likeness_of(group.mgid));
    if (is_alike) alike_[likeness_of(group.mgid)].push_back(&group);
    if (!is_alike && !sent_to_.contains(group.mgid)) continue;
    for (const MemberPeriod& period : group.periods)
      periods_[{group.mgid, period.gid.guid()}].push_back(&period);
    for (const GroupLife& life : group.lives) {
      if (!table_changes_.contains(life.record.mlid))
        table_changes_[life.record.mlid] = changes_of(fabric, life.record.mlid);
    }
  }
  for (const Outage& outage : fabric.outages) {
    const Gid& mgid = fabric.groups[outage.group].mgid;
    if (sent_to_.contains(mgid)) outages_[{mgid, outage.gid.guid()}].push_back(&outage);
  }
}

const Outage* FabricCauses::outage_of(const FabricGroup& group, const Gid& port, Time time,
                                      const Interval& between) const {
  const auto found = outages_.find({group.mgid, port.guid()});
  if (found == outages_.end()) return nullptr;
  const Outage* near = nullptr;
  for (const Outage* outage : found->second) {
    const Interval& when = outage->when;
    if (when.contains(time)) return outage;
    // The hole lasts until the tables follow the new join. It begins before the SM notices that a link is
    // down, and with the datagram that makes IPoIB ask to send.
    const bool routing =
        outage->rejoined && time > when.to && between.from <= when.to && between.to <= when.to + kRoutingTime;
    const bool asks_to_send = outage->why == MemberPeriod::End::none && !outage->receives();
    const bool after_flap = outage->why == MemberPeriod::End::port_bounced ||
                            (outage->why == MemberPeriod::End::reregister && outage->rejoined);
    const Duration lead = after_flap ? kSweepTime : asks_to_send ? kRoutingTime : 0;
    const bool unnoticed = time < when.from && time >= when.from - lead && between.to >= when.to;
    if (routing || unnoticed) near = outage;
  }
  return near;
}

const MemberPeriod* FabricCauses::member_at(const FabricGroup& group, PointId point, Time time) const {
  for (const Gid& address : analysis_.points[point].addresses) {
    if (const MemberPeriod* period = period_of(group, address, time)) return period;
  }
  return nullptr;
}

const MemberPeriod* FabricCauses::period_of(const FabricGroup& group, const Gid& port, Time time) const {
  const auto found = periods_.find({group.mgid, port.guid()});
  if (found == periods_.end()) return nullptr;
  const auto period =
      std::ranges::find_if(found->second, [&](const MemberPeriod* one) { return one->when.contains(time); });
  return period == found->second.end() ? nullptr : *period;
}

bool FabricCauses::in_similar_group(const Gid& mgid, const Gid& port, Time time) const {
  const auto alike = alike_.find(likeness_of(mgid));
  return alike != alike_.end() && std::ranges::any_of(alike->second, [&](const FabricGroup* other) {
           return other->mgid != mgid && period_of(*other, port, time) != nullptr;
         });
}

FabricCauses::Way FabricCauses::way(uint16_t mlid, const Gid& from, const Gid& to, Time time) const {
  const auto& changes = table_changes_.at(mlid);
  const auto epoch = static_cast<size_t>(std::ranges::upper_bound(changes, time) - changes.begin());
  const std::scoped_lock lock(ways_lock_);
  const auto [known, added] = ways_.try_emplace({mlid, from.guid(), to.guid(), epoch});
  if (!added) return known->second;
  const Walk walk = walk_from(fabric_, mlid, from, time);
  const auto gap = route_gap(fabric_, mlid, walk, to, time);
  return known->second = {.broken = gap.has_value(),
                          .reaches = walk.arrivals.contains(to.guid()),
                          .loops = !walk.second_entries.empty(),
                          .lacking = gap ? gap->lacking.node : 0,
                          .at_member = gap && gap->exact && gap->lacking == entry_of(fabric_, to)};
}

// When the tables were seen to break the way that a message should have taken.
std::optional<Time> FabricCauses::seen_broken(const Sent& sent, const MemberPeriod& member, Time time,
                                              const Interval& between) const {
  const FabricGroup& group = *sent.group;
  const uint16_t mlid = group.lives[member.life].record.mlid;
  if (!wire::mad::is_mlid(mlid)) return std::nullopt;
  const Gid sender = sent.sender.value_or(Gid{});
  const Way then = way(mlid, sender, member.gid, time);
  if (then.broken && fabric_.table_readings.followed(then.lacking, mlid, time)) return time;

  // A table of another moment counts if nothing arrived in between, and the SM still owed that route then: it
  // prunes the tree when the sender leaves, and a lone member has none.
  const auto owed = [&](Time at, const Way& seen) {
    return seen.broken && member.when.contains(at) &&
           (period_of(group, sender, at) != nullptr || (seen.at_member && group.members_at(at).size() > 1));
  };
  const auto shows = [&](const TableReading& reading) {
    const Way seen = way(mlid, sender, member.gid, reading.when.to);
    return between.overlaps(reading.when) && reading.switches.contains(seen.lacking) &&
           owed(reading.when.to, seen) && was_settled(fabric_, fabric_.id_of(group), reading);
  };
  const auto readings = fabric_.table_readings.of(mlid);
  const auto next =
      std::ranges::partition_point(readings, [&](const TableReading& one) { return one.when.to < time; });
  if (next != readings.end() && shows(*next)) return next->when.to;
  if (next != readings.begin() && shows(next[-1])) return next[-1].when.to;
  const Way at_end = way(mlid, sender, member.gid, kForever);
  if (between.to == kForever && owed(kForever, at_end) &&
      fabric_.nodes[at_end.lacking].table.listing_of(mlid) != nullptr)
    return kForever;
  return std::nullopt;
}

std::optional<RouteGap> FabricCauses::gap_before(const Stream& stream, PointId point, Time time,
                                                 const Interval& between) const {
  const Sent& sent = sent_of(stream);
  const MemberPeriod* member = sent.group != nullptr ? member_at(*sent.group, point, time) : nullptr;
  const auto seen = member != nullptr ? seen_broken(sent, *member, time, between) : std::nullopt;
  if (!seen) return std::nullopt;
  const uint16_t mlid = sent.group->lives[member->life].record.mlid;
  return route_gap(fabric_, mlid, walk_from(fabric_, mlid, sent.sender.value_or(Gid{}), *seen), member->gid,
                   *seen);
}

// IPoIB sends nothing until its join is answered. A verbs program does, as far as the tables take it.
Code FabricCauses::sender_cause(const Misdelivery& message, const Sent& sent,
                                const MemberPeriod* member) const {
  const Gid sender = sent.sender.value_or(Gid{});
  const Outage* outage = outage_of(*sent.group, sender, message.time, message.between);
  if (outage == nullptr) return {};
  const bool until_its_end = message.between.to >= outage->when.to;
  if (until_its_end && !message.stream.qpn && message.ports_reached == 0) return outage->code;
  const uint16_t mlid = member != nullptr ? sent.group->lives[member->life].record.mlid : 0;
  if (!wire::mad::is_mlid(mlid)) return {};
  const Way then = way(mlid, sender, member->gid, message.time);
  const bool followed = fabric_.table_readings.followed(then.lacking, mlid, message.time);
  return then.broken && (followed || until_its_end) ? outage->code : Code{};
}

Code FabricCauses::route_cause(const Misdelivery& message, const Sent& sent,
                               const MemberPeriod& member) const {
  if (!seen_broken(sent, member, message.time, message.between)) return {};
  const uint16_t mlid = sent.group->lives[member.life].record.mlid;
  const Gid sender = sent.sender.value_or(Gid{});
  const MemberPeriod* sending = period_of(*sent.group, sender, message.time);
  const Time joined = std::max(member.when.from, sending != nullptr ? sending->when.from : kAlways);
  if (message.time - joined < kRoutingTime) {
    bool worked = false;
    for (const Time change : table_changes_.at(mlid)) {
      if (change < joined - kSecond / 10 || change > joined + kRoutingTime) continue;
      if (!way(mlid, sender, member.gid, std::max(change, joined)).reaches) continue;
      if (change > message.time && !worked) return kLateJoin;
      worked = true;
    }
  }
  return kRouteMissing;
}

// Then the fabric brought the message to the port, whether or not that was captured.
bool FabricCauses::sibling_got_all(const Misdelivery& message) const {
  const Place& place = analysis_.places[message.place];
  if (place.kind != PlaceKind::qp) return false;
  uint64_t posted = 0;
  uint64_t most_here = 0;
  for (const Stream::Sighting& sighting : message.stream.sightings) {
    const Place& other = analysis_.places[sighting.place];
    if (other.kind == PlaceKind::sending) posted = sighting.packets;
    if (other.kind == PlaceKind::qp && other.point == place.point && sighting.place != message.place)
      most_here = std::max(most_here, sighting.packets);
  }
  return posted != 0 && most_here == posted;
}

Code FabricCauses::missing(const Misdelivery& message) const {
  const PointId point = analysis_.places[message.place].point;
  if (message.reached_port.value_or(false) || message.stream.sender_point == point ||
      sibling_got_all(message))
    return {};
  const Sent& sent = sent_of(message.stream);
  const MemberPeriod* member = sent.group != nullptr ? member_at(*sent.group, point, message.time) : nullptr;
  bool similar = false;
  for (const Gid& address : analysis_.points[point].addresses) {
    similar = similar || in_similar_group(sent.group != nullptr ? sent.group->mgid : message.stream.mgid,
                                          address, message.time);
    if (sent.group == nullptr) continue;
    // Switches may go on forwarding to a port that the SM has dropped; a hole in that is some other loss.
    const Outage* outage = outage_of(*sent.group, address, message.time, message.between);
    if (outage != nullptr && outage->receives() && message.between.to >= outage->when.to) return outage->code;
  }
  const bool never_arrives = message.between.from == kAlways && message.between.to == kForever;
  if (member == nullptr && similar && never_arrives) return kSimilarGroup;
  if (sent.group == nullptr) return {};
  if (const auto dlid = message.marking.dlid;
      dlid && life_with_other_mlid(*sent.group, *dlid, message.time) != nullptr &&
      message.between.to > last_use(message.stream, *dlid)) {
    return kMlidStale;
  }
  if (const Code at_sender = sender_cause(message, sent, member); !at_sender.empty()) return at_sender;
  if (member == nullptr) return {};
  const Code cause = route_cause(message, sent, *member);
  if (member->receives()) return cause;
  // OpenSM routes to send-only members too; other SMs need not.
  const uint16_t mlid = sent.group->lives[member->life].record.mlid;
  const bool routed = way(mlid, sent.sender.value_or(Gid{}), member->gid, message.time).reaches;
  return never_arrives && !routed ? kSendOnlyMember : Code{};
}

Code FabricCauses::duplicate(const Misdelivery& message) const {
  const Sent& sent = sent_of(message.stream);
  const GroupLife* life = sent.group != nullptr ? sent.group->life_at(message.time) : nullptr;
  if (life == nullptr || !sent.sender) return {};
  return way(life->record.mlid, *sent.sender, {}, message.time).loops ? kRouteLoop : Code{};
}

}  // namespace mcscope::analyzer
