#include "analyzer/core/fabric.hpp"

#include <fmt/core.h>

namespace mcscope::analyzer {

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
  if (named.has_namesake) return fmt::format("{} {:#018x}", named.description, named.guid);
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

const FabricGroup* group_of(const FabricState& fabric, const Stream& stream) {
  if (const FabricGroup* group = fabric.group(stream.mgid)) return group;
  if (!stream.group_port) return nullptr;
  for (const Stream::Sighting& sighting : stream.sightings) {
    if (std::ranges::any_of(sighting.markings, [](const auto& use) { return use.marking.ethernet; }))
      return nullptr;
  }
  // Sockets use IPoIB's groups. The partition is not in the datagram, so it must be the only one that has the
  // group, or the only one in which the sender joined it.
  const auto sender = sender_port_of(fabric, stream);
  std::vector<const FabricGroup*> candidates;
  for (const FabricGroup& group : fabric.groups) {
    if (is_ipoib(group.mgid) && stands_for(group.mgid, stream.mgid)) candidates.push_back(&group);
  }
  if (candidates.size() > 1 && sender) {
    std::erase_if(candidates, [&](const FabricGroup* group) {
      return std::ranges::none_of(group->periods, [&](const MemberPeriod& period) {
        return period.gid.guid() == sender->guid() && period.when.overlaps(stream.when);
      });
    });
  }
  return candidates.size() == 1 ? candidates.front() : nullptr;
}

std::optional<Gid> sender_port_of(const FabricState& fabric, const Stream& stream) {
  if (stream.source_port_gid) return stream.source_port_gid;
  if (stream.qpn && !stream.source.empty() && !stream.source.is_ipv4()) return stream.source;
  for (const Stream::Sighting& sighting : stream.sightings) {
    for (const MarkingUse& use : sighting.markings) {
      if (use.marking.slid) return fabric.gid_of_lid(*use.marking.slid);
    }
  }
  const auto own =
      stream.sender_point ? fabric.gid_by_point.find(*stream.sender_point) : fabric.gid_by_point.end();
  return own == fabric.gid_by_point.end() ? std::nullopt : std::optional(own->second);
}

}  // namespace mcscope::analyzer
