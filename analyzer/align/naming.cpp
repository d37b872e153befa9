#include "analyzer/align/naming.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// Packets leave a bridge's or a switch's port on behalf of many hosts, and those addresses are not the port's
// own.
void learn_from_direction(Analysis& analysis, const std::vector<PlacedDigest>& digests) {
  std::vector<std::map<Mac, std::set<Gid>>> outgoing(analysis.points.size());
  std::map<Gid, std::set<PointId>> claims;
  for (const auto& [digest, point] : digests) {
    for (const auto& [mac, addresses] : digest->outgoing) {
      outgoing[point][mac].insert(addresses.begin(), addresses.end());
      for (const Gid& address : addresses) claims[address].insert(point);
    }
  }
  for (PointId id = 0; id < analysis.points.size(); ++id) {
    Point& point = analysis.points[id];
    // MACs that send from one address are one host's, as over a bond.
    const auto is_of_first_host = [&](const auto& sender) {
      const std::set<Gid>& first = outgoing[id].begin()->second;
      return std::ranges::any_of(sender.second, [&](const Gid& address) { return first.contains(address); });
    };
    const bool alone = point.macs.empty() && std::ranges::all_of(outgoing[id], is_of_first_host);
    for (const auto& [mac, addresses] : outgoing[id]) {
      const bool own_mac = std::ranges::count(point.macs, mac) != 0;
      for (const Gid& address : addresses) {
        if (address == Gid::from_ipv4(0) || analysis.owner_of(address)) continue;
        if (!own_mac && !(alone && claims[address].size() == 1)) continue;
        analysis.add_address(id, address);
        if (mac != 0) analysis.add_address(id, mac);
      }
    }
  }
}

std::optional<PointId> sender_of(const Analysis& analysis, const Stream& stream) {
  if (const auto owner = analysis.owner_of(stream.source)) return owner;
  if (const auto owner = stream.source_port_gid ? analysis.owner_of(*stream.source_port_gid) : std::nullopt)
    return owner;
  for (const Stream::Sighting& sighting : stream.sightings) {
    const std::vector<Mac>& macs = analysis.point_of(sighting.place).macs;
    if (std::ranges::count(macs, sighting.markings[0].marking.source_mac) != 0)
      return analysis.places[sighting.place].point;
  }
  return std::nullopt;
}

}  // namespace

void find_senders(Analysis& analysis) {
  for (Stream& stream : analysis.streams) {
    if (!stream.sender_point) stream.sender_point = sender_of(analysis, stream);
  }
}

std::set<Gid> sending_addresses(const Digest& digest) {
  std::set<Gid> addresses;
  for (const StreamDigest& stream_digest : digest.streams) {
    if (stream_digest.kind == PlaceKind::sending) addresses.insert(stream_digest.stream.source);
  }
  for (const wire::PortAddress& address : digest.addresses) {
    if (address.address) addresses.insert(*address.address);
  }
  return addresses;
}

PointId point_named(const Analysis& analysis, const std::string& name, std::string_view option) {
  std::vector<std::string> names;
  for (const Point& point : analysis.points) {
    if (point.name == name) return static_cast<PointId>(names.size());
    names.push_back(point.name);
  }
  throw Error(fmt::format("{}: there is no point '{}'; the inputs have {}", option, printable(name),
                          names.empty() ? "none" : listed(names, 16)));
}

void learn_addresses(Analysis& analysis, const std::vector<PlacedDigest>& digests) {
  for (const Options::Address& given : analysis.options.addresses) {
    const PointId id = point_named(analysis, given.point, "--address");
    if (given.address) analysis.add_address(id, *given.address);
    if (given.mac) analysis.add_address(id, *given.mac);
  }
  for (const auto& [digest, id] : digests) {
    Point& point = analysis.points[id];
    for (const Gid& address : sending_addresses(*digest)) analysis.add_address(id, address);
    for (const wire::PortAddress& address : digest->addresses) {
      if (address.mac.value_or(0) != 0) analysis.add_address(id, *address.mac);
      const uint16_t lid = address.lid.value_or(0);
      if (lid != 0 && std::ranges::count(point.lids, lid) == 0) point.lids.push_back(lid);
    }
  }
  learn_from_direction(analysis, digests);
}

}  // namespace mcscope::analyzer
