#include "analyzer/domains/subnet/causes.hpp"
#include "analyzer/domains/subnet/kinds.hpp"

namespace mcscope::analyzer {
namespace {

// A route that follows its join within this time was not ready yet, rather than missing.
constexpr Duration kRoutingTime = 2 * kSecond;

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
  absl::flat_hash_set<Gid> sent_to;
  absl::flat_hash_set<Gid> likenesses;
  for (const Stream& stream : analysis.streams) {
    streams_.push_back({group_of(fabric, stream), sender_port_of(fabric, stream)});
    likenesses.insert(likeness_of(stream.mgid));
    if (const FabricGroup* group = streams_.back().group) sent_to.insert(group->mgid);
  }
  if (streams_.empty()) return;
  for (const FabricGroup& group : fabric.groups) {
    const bool is_alike = likenesses.contains(likeness_of(group.mgid));
    if (is_alike) alike_[likeness_of(group.mgid)].push_back(&group);
    if (!is_alike && !sent_to.contains(group.mgid)) continue;
    for (const MemberPeriod& period : group.periods)
      periods_[{group.mgid, period.gid.guid()}].push_back(&period);
    for (const GroupLife& life : group.lives) {
      if (!table_changes_.contains(life.record.mlid))
        table_changes_[life.record.mlid] = changes_of(fabric, life.record.mlid);
    }
  }
  for (const Outage& outage : fabric.outages) {
    const Gid& mgid = fabric.groups[outage.group].mgid;
    if (sent_to.contains(mgid)) outages_[{mgid, outage.gid.guid()}].push_back(&outage);
  }
}

const Outage* FabricCauses::outage_of(const FabricGroup& group, const Gid& port, Time time) const {
  const auto found = outages_.find({group.mgid, port.guid()});
  if (found == outages_.end()) return nullptr;
  const auto outage =
      std::ranges::find_if(found->second, [&](const Outage* one) { return one->when.contains(time); });
  return outage == found->second.end() ? nullptr : *outage;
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
  // Where the sender's place is unknown, the member's own switch can still be checked.
  const auto entry = entry_of(fabric_, from);
  const Walk walk = entry ? walk_route(fabric_, mlid, *entry, time) : Walk{.unknown = {0}};
  const auto gap = route_gap(fabric_, mlid, walk, to, time);
  const auto* block =
      gap ? fabric_.nodes[gap->lacking.node].table.block_of(mlid, gap->lacking.number) : nullptr;
  return known->second = {.broken = gap.has_value(),
                          .reaches = walk.arrivals.contains(to.guid()),
                          .loops = !walk.second_entries.empty(),
                          .read_at = block != nullptr ? block->first_seen : kForever};
}

Code FabricCauses::route_cause(const Misdelivery& message, const Sent& sent,
                               const MemberPeriod& member) const {
  const uint16_t mlid = sent.group->lives[member.life].record.mlid;
  if (!wire::mad::is_mlid(mlid)) return {};
  const Gid sender = sent.sender.value_or(Gid{});
  const Way then = way(mlid, sender, member.gid, message.time);
  if (!then.broken) return {};
  // A table that was only read later explains nothing that ended before, nor a port that had left by then.
  if (then.read_at > message.time && (message.between.to != kForever || member.when.to < then.read_at))
    return {};
  if (const Outage* outage = outage_of(*sent.group, sender, message.time)) return outage->code;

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

Code FabricCauses::missing(const Misdelivery& message) const {
  const PointId point = analysis_.places[message.place].point;
  if (message.reached_port.value_or(false) || message.stream.sender_point == point) return {};
  const Sent& sent = sent_of(message.stream);
  const MemberPeriod* member = nullptr;
  bool similar = false;
  for (const Gid& address : analysis_.points[point].addresses) {
    similar = similar || in_similar_group(message.stream.mgid, address, message.time);
    if (sent.group == nullptr) continue;
    // Switches may go on forwarding to a port that the SM has dropped; a hole in that is some other loss.
    const Outage* outage = outage_of(*sent.group, address, message.time);
    const bool receives = outage != nullptr && (outage->join_state & wire::mad::join_state::kReceives) != 0;
    if (receives && message.between.to >= outage->when.to) return outage->code;
    if (member == nullptr) member = period_of(*sent.group, address, message.time);
  }
  const bool never_arrives = message.between.from == kAlways && message.between.to == kForever;
  if (member == nullptr && similar && never_arrives) return kSimilarGroup;
  if (sent.group == nullptr) return {};
  if (const auto dlid = message.marking.dlid;
      dlid && life_with_other_mlid(*sent.group, *dlid, message.time) != nullptr &&
      message.between.to > last_use(message.stream, *dlid)) {
    return kMlidStale;
  }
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
