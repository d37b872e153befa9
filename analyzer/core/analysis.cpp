#include "analyzer/core/analysis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "analyzer/core/clock_reader.hpp"
#include "base/host_ranges.hpp"

namespace mcscope::analyzer {

std::string_view name_of(Severity severity) {
  return std::array{"info", "warning", "error"}[static_cast<size_t>(severity)];
}

std::string_view name_of(Confidence confidence) {
  return std::array{"possible", "likely", "proven"}[static_cast<size_t>(confidence)];
}

std::string_view name_of(Stage stage) {
  return std::array{
      "Capture", "Feed", "Wire", "Join", "Route", "Host", "Socket", "Priority", "Speed"}[static_cast<size_t>(
      stage)];
}

std::string_view name_of(Reason reason) {
  return std::array{
      "",           "capture-off", "capture-loss", "unaligned", "indistinct", "membership-unknown",
      "not-polled", "before-join", "after-leave",  "not-wanted"}[static_cast<size_t>(reason)];
}

std::string_view name_of(Coverage::Stage stage) {
  return std::array{"join", "route", "wire", "socket", "qp"}[static_cast<size_t>(stage)];
}

std::string_view name_of(Verdict verdict) {
  return std::array{"healthy", "inconclusive", "faults"}[static_cast<size_t>(verdict)];
}

std::string_view name_of(Outcome outcome) {
  return std::array{
      "received", "missing", "not_member", "unknown", "duplicated", "reordered"}[static_cast<size_t>(
      outcome)];
}

std::string_view name_of(PlaceKind kind) {
  return std::array{"wire", "mirror", "qp", "sending", "socket"}[static_cast<size_t>(kind)];
}

uint64_t& CauseCounts::operator[](Code cause) {
  auto found = std::ranges::find(counts_, cause, &std::pair<Code, uint64_t>::first);
  if (found != counts_.end()) return found->second;
  found = std::ranges::find_if(counts_, [&](const auto& entry) { return cause < entry.first; });
  return counts_.emplace(found, cause, 0)->second;
}

uint64_t CauseCounts::of(Code cause) const {
  const auto found = std::ranges::find(counts_, cause, &std::pair<Code, uint64_t>::first);
  return found == counts_.end() ? 0 : found->second;
}

Time Clock::along_knots(Time local) const { return ClockReader(*this).to_common(local); }

bool Point::owns(const Gid& address) const {
  return std::any_of(addresses.begin(), addresses.end(), [&](const Gid& own) {
    const bool link_local = own.prefix() >> 48 == 0xfe80 || address.prefix() >> 48 == 0xfe80;
    return own == address || (link_local && own.guid() == address.guid() && own.guid() >> 32 != 0);
  });
}

Marking marking_of(const wire::Packet& packet) {
  Marking marking{
      .transport = packet.transport, .direction = packet.direction, .source_mac = packet.source_mac};
  // A cooked capture has no destination address, and its tags may have been taken off.
  marking.ethernet = packet.destination_mac != 0 || packet.tags != 0;
  if (packet.tags != 0) {
    marking.vlan = packet.vlan;
    marking.pcp = packet.pcp;
  }
  if (!packet.destination.empty()) marking.traffic_class = packet.traffic_class;
  marking.hop_limit = packet.hop_limit;
  if (packet.transport == wire::Transport::infiniband) {
    marking.sl = packet.sl;
    marking.vl = packet.vl;
    marking.slid = packet.slid;
    marking.dlid = packet.dlid;
  }
  if (packet.transport != wire::Transport::none) marking.pkey = packet.pkey;
  if (packet.is_datagram()) marking.qkey = packet.qkey;
  return marking;
}

namespace {

template <class Owns>
std::optional<PointId> first_owner(const Analysis& analysis, uint64_t key, Owns owns) {
  std::optional<PointId> first;
  for (auto [entry, end] = analysis.owners.equal_range(key); entry != end; ++entry) {
    if (entry->second < first.value_or(UINT32_MAX) && owns(analysis.points[entry->second]))
      first = entry->second;
  }
  return first;
}

}  // namespace

void Analysis::add_address(PointId point, const Gid& address) {
  if (std::ranges::count(points[point].addresses, address) != 0) return;
  points[point].addresses.push_back(address);
  owners.emplace(address.guid(), point);
}

void Analysis::add_address(PointId point, Mac mac) {
  if (std::ranges::count(points[point].macs, mac) != 0) return;
  points[point].macs.push_back(mac);
  owners.emplace(mac, point);
}

std::optional<PointId> Analysis::owner_of(const Gid& address) const {
  return first_owner(*this, address.guid(), [&](const Point& point) { return point.owns(address); });
}

std::optional<PointId> Analysis::owner_of(Mac mac) const {
  return first_owner(*this, mac,
                     [&](const Point& point) { return std::ranges::count(point.macs, mac) != 0; });
}

std::string Analysis::place_name(PlaceId id) const {
  const Place& place = places[id];
  const Point& point = points[place.point];
  if (place.kind == PlaceKind::mirror) return point.name + " (mirror QP)";
  if (place.kind == PlaceKind::socket) {
    const std::string owner = process_text(place.process, place.pid);
    return fmt::format("{} socket {}{}", point.name, place.binding, owner.empty() ? "" : " (" + owner + ")");
  }
  return place.qpn ? qp_text(point, *place.qpn, place.process, place.pid) : point.name;
}

std::span<const Row> rows_of(const Analysis& analysis, StreamId stream) {
  return {std::ranges::lower_bound(analysis.rows, stream, {}, &Row::stream),
          std::ranges::upper_bound(analysis.rows, stream, {}, &Row::stream)};
}

std::string points_text(const Analysis& analysis, const std::vector<PointId>& points) {
  std::vector<std::string> names;
  for (const PointId point : points) names.push_back(analysis.points[point].name);
  return hosts_text(names);
}

std::string process_text(const std::string& process, uint32_t pid) {
  return pid == 0 ? process : fmt::format("{}{}pid {}", process, process.empty() ? "" : ", ", pid);
}

std::string qp_text(const Point& point, uint32_t qpn, const std::string& process, uint32_t pid) {
  const std::string name = fmt::format("{} QP {}", point.name, qpn);
  const std::string owner = process_text(process, pid);
  return owner.empty() ? name : fmt::format("{} ({})", name, owner);
}

namespace {

std::string with_port(const Gid& gid, uint16_t port) {
  const std::string address = gid.short_text();
  return gid.is_ipv4() ? fmt::format("{}:{}", address, port) : fmt::format("[{}]:{}", address, port);
}

}  // namespace

std::string sender_text(const Stream& stream) {
  const std::string address = stream.source.short_text();
  if (stream.qpn) return fmt::format("{} QP {}", address, *stream.qpn);
  return stream.source_port ? with_port(stream.source, *stream.source_port) : address + " (many ports)";
}

std::string group_text(const Stream& stream) {
  return stream.group_port ? with_port(stream.group, *stream.group_port) : group_text(stream.mgid);
}

}  // namespace mcscope::analyzer
