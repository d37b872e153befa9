#include "analyzer/domains/ip/neighbours.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "analyzer/domains/ip/state.hpp"
#include "wire/events/recording.hpp"

namespace mcscope::analyzer::ip {

std::optional<uint32_t> Heard::routers() const {
  constexpr uint32_t kLongestPath = 20;
  for (const uint32_t initial : {32U, 64U, 128U, 255U}) {
    if (hop_limit <= initial && hop_limit + kLongestPath >= initial) return initial - hop_limit;
  }
  return std::nullopt;
}

uint32_t shared_bits(const Gid& a, const Gid& b) {
  if (a.is_ipv4() != b.is_ipv4()) return 0;
  if (a.is_ipv4()) return std::countl_zero(a.ipv4() ^ b.ipv4());
  return a.prefix() != b.prefix() ? std::countl_zero(a.prefix() ^ b.prefix())
                                  : 64 + std::countl_zero(a.guid() ^ b.guid());
}

void Neighbours::observe(const Observation& seen) {
  const wire::Packet& packet = seen.packet;
  if (const auto own = seen.event != nullptr ? seen.event->as<wire::PortAddress>() : std::nullopt) {
    if (own->address && own->prefix_length)
      links_[seen.point].subnets.push_back({*own->address, *own->prefix_length, seen.at});
    return;
  }
  const bool report = packet.kind == wire::Kind::igmp || packet.kind == wire::Kind::mld;
  if (!report && packet.kind != wire::Kind::other && packet.kind != wire::Kind::pim) return;
  Link& link = links_[seen.point];
  // A snooping switch reports from no address, on behalf of others.
  if (is_unspecified(packet.source)) return;

  bool unrouted = report;
  if (packet.kind == wire::Kind::pim) {
    link.routers.insert(packet.source_mac);
  } else if (!report && !packet.destination.is_multicast()) {
    const Heard now{packet.hop_limit, seen.at};
    if (!now.routers()) return;
    unrouted = now.routers() == 0U;
    Heard& best = heard_.try_emplace({seen.point, packet.source}, now).first->second;
    if (now.routers() < best.routers()) best = now;
    if (!unrouted) link.routers.insert(packet.source_mac);
    constexpr Mac kGroupBit = Mac{1} << 40;
    if (packet.destination_mac != 0 && (packet.destination_mac & kGroupBit) == 0)
      link.flows.emplace(packet.source_mac, packet.destination_mac);
  }
  if (!unrouted) return;
  link.senders.insert(packet.source);
  if (packet.source_mac != 0) addresses_[packet.source_mac].insert(packet.source);
}

std::optional<PointId> Neighbours::owner_of(const Analysis& analysis, Mac mac) const {
  auto owner = analysis.owner_of(mac);
  for (const Gid& address : entry_or_empty(addresses_, mac))
    owner = owner ? owner : analysis.owner_of(address);
  return owner;
}

// A switch gives a host only its own unicast, so that host takes part in every flow of its capture. A flooded
// flow is the exception, and its receiver is never seen to send.
std::optional<Mac> Neighbours::host_of(const Analysis& analysis, const Link& link) const {
  std::set<Mac> sending;
  for (const auto& [from, to] : link.flows) sending.insert(from);
  std::map<Mac, size_t> taken_part;
  std::set<Mac> receiving;
  size_t flows = 0;
  for (const auto& [from, to] : link.flows) {
    if (from == to || !sending.contains(to)) continue;
    ++flows;
    ++taken_part[from];
    ++taken_part[to];
    receiving.insert(to);
  }
  std::erase_if(taken_part, [&](const auto& entry) {
    const auto& [mac, count] = entry;
    return count != flows || !receiving.contains(mac) || link.routers.contains(mac) ||
           owner_of(analysis, mac);
  });
  return taken_part.size() == 1 ? std::optional(taken_part.begin()->first) : std::nullopt;
}

// A host's MAC ties its IPv4 and IPv6 addresses together.
std::vector<AddressClaim> Neighbours::identify(const Analysis& analysis) const {
  std::map<Mac, std::vector<PointId>> guesses;
  for (const auto& [point, link] : links_) {
    if (!analysis.points[point].addresses.empty() || !analysis.points[point].macs.empty()) continue;
    if (const auto mac = host_of(analysis, link)) guesses[*mac].push_back(point);
  }
  std::vector<AddressClaim> claims;
  for (const auto& [mac, addresses] : addresses_) {
    auto owner = owner_of(analysis, mac);
    // Two captures along one host's cable both look like its own.
    if (const auto& points = entry_or_empty(guesses, mac); !owner && points.size() == 1) owner = points[0];
    for (const Gid& address : addresses) {
      if (owner) claims.push_back({*owner, address});
    }
  }
  return claims;
}

const Heard* Neighbours::heard(PointId point, const Gid& source) const {
  const auto found = heard_.find({point, source});
  return found == heard_.end() ? nullptr : &found->second;
}

bool Neighbours::shows_own_frames(const Analysis& analysis, PointId point) const {
  const Point& own = analysis.points[point];
  if (!own.backend.empty()) return analysis.places[point].sees_sent;
  const std::set<Gid>& senders = entry_or_empty(links_, point).senders;
  return std::ranges::any_of(own.addresses, [&](const Gid& address) { return senders.contains(address); });
}

std::optional<Evidence> Neighbours::subnets_without(PointId point, const Gid& address) const {
  std::optional<Evidence> apart;
  for (const Subnet& subnet : entry_or_empty(links_, point).subnets) {
    if (subnet.address.is_ipv4() != address.is_ipv4()) continue;
    if (shared_bits(subnet.address, address) >= subnet.length) return std::nullopt;
    // A lone address says nothing of its link, and nor does a link-local one.
    if (subnet.length >= (address.is_ipv4() ? 32U : 128U) || subnet.address.prefix() >> 48 == 0xfe80)
      continue;
    apart =
        Evidence{subnet.at, fmt::format("the port is {}/{}, so {} is in another subnet",
                                        subnet.address.short_text(), subnet.length, address.short_text())};
  }
  return apart;
}

}  // namespace mcscope::analyzer::ip
