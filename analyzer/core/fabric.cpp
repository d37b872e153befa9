#include "analyzer/core/fabric.hpp"

#include <fmt/core.h>

namespace mcscope::analyzer {

namespace mad = wire::mad;

std::optional<std::vector<uint16_t>> FabricPort::pkeys(Time time) const {
  if (!pkey_blocks.contains(0)) return std::nullopt;
  std::vector<uint16_t> keys;
  for (const auto& [block, history] : pkey_blocks) {
    const auto& held = history.near(time)->value;
    keys.insert(keys.end(), held.begin(), held.end());
  }
  return keys;
}

const MulticastTable::Block* MulticastTable::block_of(uint16_t mlid, uint8_t port) const {
  const auto found = blocks.find(block_key(mlid, port));
  return found == blocks.end() ? nullptr : &found->second;
}

const MulticastTable::Listing* MulticastTable::listing_of(uint16_t mlid) const {
  for (const Listing& listing : listings) {
    if (listing.first_mlid <= mlid && mlid <= listing.last_mlid) return &listing;
  }
  return nullptr;
}

bool MulticastTable::knows(uint16_t mlid, uint8_t port, Time time) const {
  const Block* block = block_of(mlid, port);
  return block != nullptr ? block->since <= time : listing_of(mlid) != nullptr;
}

PortSet MulticastTable::ports(uint16_t mlid, Time time) const {
  const auto row = rows.find(mlid);
  const auto* change = row == rows.end() ? nullptr : row->second.at(time);
  return change != nullptr ? change->value : PortSet{};
}

FrameRef MulticastTable::source(uint16_t mlid, uint8_t port, Time time) const {
  const Block* block = block_of(mlid, port);
  const Listing* listing = listing_of(mlid);
  if (block != nullptr && listing == nullptr && block->last_seen <= time) return block->last;
  const auto row = rows.find(mlid);
  if (const auto* change = row == rows.end() ? nullptr : row->second.at(time)) return change->at;
  if (listing != nullptr) return listing->at;
  return block != nullptr ? block->last : FrameRef{};
}

std::string_view loss_text(MemberPeriod::End why) {
  using End = MemberPeriod::End;
  switch (why) {
    case End::group_deleted: return "the group goes with its last full member";
    case End::sm_restarted: return "the SM starts anew";
    case End::port_bounced: return "the port's link goes down";
    case End::reregister: return "the SM tells the port to join again (ClientReregister)";
    default: return "the SM no longer holds the membership";
  }
}

const GroupLife* FabricGroup::life_at(Time time) const {
  for (auto life = lives.rbegin(); life != lives.rend(); ++life) {
    if (life->when.contains(time)) return &*life;
  }
  return nullptr;
}

std::vector<const MemberPeriod*> FabricGroup::members_at(Time time) const {
  std::vector<const MemberPeriod*> members;
  for (const MemberPeriod& period : periods) {
    if (period.when.contains(time)) members.push_back(&period);
  }
  return members;
}

const FabricGroup* FabricState::group(const Gid& mgid) const {
  const auto found = group_by_mgid.find(mgid);
  return found == group_by_mgid.end() ? nullptr : &groups[found->second];
}

const FabricPort* FabricState::port(PortRef ref) const {
  const auto& ports = nodes[ref.node].ports;
  const auto found = ports.find(ref.number);
  return found == ports.end() ? nullptr : &found->second;
}

std::optional<PortRef> FabricState::port_of(const Gid& gid) const {
  const auto found = port_by_guid.find(gid.guid());
  return found == port_by_guid.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Gid> FabricState::gid_of_lid(uint16_t lid) const {
  if (const auto ref = port_by_lid.find(lid); ref != port_by_lid.end() && port(ref->second)->guid != 0) {
    return Gid::from_halves(subnet_prefix, port(ref->second)->guid);
  }
  const auto found = gid_by_lid.find(lid);
  return found == gid_by_lid.end() ? std::nullopt : std::optional(found->second);
}

std::string FabricState::node_name(NodeId node) const {
  const FabricNode& named = nodes[node];
  if (!named.description.empty()) return named.description;
  const std::string_view kind = named.is_switch ? "switch" : "node";
  if (named.guid != 0) return fmt::format("{} {:#018x}", kind, named.guid);
  for (const auto& [number, known] : named.ports) {
    if (known.lid != 0) return fmt::format("{} at LID {}", kind, known.lid);
  }
  return fmt::format("an unnamed {}", kind);
}

std::string FabricState::port_name(PortRef ref) const {
  const FabricNode& node = nodes[ref.node];
  if (!node.is_switch && node.ports.size() <= 1 && ref.number <= 1) return node_name(ref.node);
  return fmt::format("{} port {}", node_name(ref.node), ref.number);
}

std::string FabricState::name_of(const Gid& gid) const {
  if (const auto ref = port_of(gid); ref && !nodes[ref->node].description.empty()) return port_name(*ref);
  const auto found = names.find(gid.guid());
  return found == names.end() ? gid.text() : found->second;
}

std::string FabricState::full_name_of(const Gid& gid) const {
  const std::string name = name_of(gid);
  return name == gid.text() ? name : fmt::format("{} ({})", name, gid.text());
}

bool is_solicited_node(const Gid& mgid) {
  return (mgid.prefix() & 0xff00'ffff'0000'ffff) == 0xff00'601b'0000'0000 && mgid.guid() >> 24 == 0x1ff;
}

bool is_broadcast(const Gid& mgid) {
  return (mgid.prefix() & 0xff00'ffff'0000'ffff) == 0xff00'401b'0000'0000 && mgid.guid() == 0xffff'ffff;
}

std::string_view group_kind(const Gid& mgid) {
  if (is_broadcast(mgid)) return "IPoIB broadcast";
  if (is_solicited_node(mgid)) return "IPv6 solicited-node";
  switch (be16(mgid.bytes.data() + 2)) {
    case 0x401b: return "IPoIB IPv4";
    case 0x601b: return "IPoIB IPv6";
    case 0x4001: return "rdma_cm IPv4";
    case 0x6001: return "rdma_cm IPv6";
    case 0xa01b: return "SA-assigned";
    default: return "other";
  }
}

const GroupLife* life_with_other_mlid(const FabricGroup& group, uint16_t mlid, Time time) {
  const GroupLife* life = group.life_at(time);
  if (life == nullptr || !mad::is_mlid(life->record.mlid) || !mad::is_mlid(mlid)) return nullptr;
  const bool maybe_later = !life->creator.empty() && time < life->first_seen;
  return life->record.mlid == mlid || maybe_later ? nullptr : life;
}

bool is_chosen(const FabricGroup& group, const wire::GroupFilter& filter) {
  return filter.admits(group.mgid) || std::ranges::any_of(group.lives, [&](const GroupLife& life) {
           return filter.names(group.mgid, life.record.mlid);
         });
}

Gid likeness_of(const Gid& mgid) {
  Gid like = mgid;
  like.bytes[1] = 0;
  if (pkey_of(mgid)) like.bytes[3] = like.bytes[4] = like.bytes[5] = 0;
  return like;
}

const FabricGroup* group_of(const FabricState& fabric, const Stream& stream) {
  if (const FabricGroup* group = fabric.group(stream.mgid)) return group;
  if (!stream.group_port) return nullptr;
  for (const Stream::Sighting& sighting : stream.sightings) {
    if (std::ranges::any_of(sighting.markings, [](const auto& use) { return use.marking.ethernet; }))
      return nullptr;
  }
  // Sockets use IPoIB's groups. The partition is not in the datagram, so it must be the only one.
  const FabricGroup* only = nullptr;
  for (const FabricGroup& group : fabric.groups) {
    if (group.mgid.bytes[3] != 0x1b || group.mgid == stream.mgid || !stands_for(group.mgid, stream.mgid))
      continue;
    if (only != nullptr) return nullptr;
    only = &group;
  }
  return only;
}

std::optional<Gid> sender_port_of(const FabricState& fabric, const Stream& stream) {
  if (stream.source_port_gid) return stream.source_port_gid;
  if (stream.qpn && !stream.source.empty() && !stream.source.is_ipv4()) return stream.source;
  for (const Stream::Sighting& sighting : stream.sightings) {
    for (const MarkingUse& use : sighting.markings) {
      if (use.marking.slid) return fabric.gid_of_lid(*use.marking.slid);
    }
  }
  return std::nullopt;
}

std::optional<NodeId> pool_limiter(const FabricState& fabric) {
  std::optional<NodeId> smallest;
  for (NodeId node = 0; node < fabric.nodes.size(); ++node) {
    const uint16_t capacity = fabric.nodes[node].multicast_capacity;
    if (capacity != 0 && (!smallest || capacity < fabric.nodes[*smallest].multicast_capacity))
      smallest = node;
  }
  return smallest;
}

std::optional<uint32_t> pool_size(const FabricState& fabric) {
  const auto limiter = pool_limiter(fabric);
  if (!limiter) return std::nullopt;
  return std::min<uint32_t>(fabric.nodes[*limiter].multicast_capacity, mad::kLastMlid - mad::kFirstMlid + 1);
}

PoolUse pool_use(const FabricState& fabric, Time time) {
  absl::flat_hash_set<uint16_t> used;
  absl::flat_hash_set<uint16_t> held;
  absl::flat_hash_map<uint64_t, PoolUse::Holder> holders;
  std::map<std::string_view, uint32_t> kinds;
  PoolUse use;
  for (const FabricGroup& group : fabric.groups) {
    const GroupLife* life = group.life_at(time);
    if (life == nullptr || !mad::is_mlid(life->record.mlid)) continue;
    // When it began is unknown, so a group that a join may have created counts from that join.
    if (!life->creator.empty() && life->first_seen > time) continue;
    used.insert(life->record.mlid);
    use.highest = std::max(use.highest, life->record.mlid);
    ++kinds[group_kind(group.mgid)];
    auto members = group.members_at(time);
    std::erase_if(
        members, [](const auto* period) { return (period->join_state & mad::join_state::kHoldsGroup) == 0; });
    for (const MemberPeriod* period : members) {
      PoolUse::Holder& holder = holders[period->gid.guid()];
      holder.gid = period->gid;
      ++holder.groups;
      holder.alone += members.size() == 1 ? 1 : 0;
      held.insert(life->record.mlid);
    }
  }
  use.used = static_cast<uint32_t>(used.size());
  use.without_holder = static_cast<uint32_t>(used.size() - held.size());
  for (const auto& [guid, holder] : holders) use.holders.push_back(holder);
  std::ranges::sort(use.holders, [](const auto& a, const auto& b) {
    return std::tie(b.groups, b.alone, a.gid) < std::tie(a.groups, a.alone, b.gid);
  });
  for (const auto& [name, groups] : kinds) use.kinds.push_back({name, groups});
  std::ranges::stable_sort(use.kinds, std::greater{}, &PoolUse::Kind::groups);
  return use;
}

}  // namespace mcscope::analyzer
