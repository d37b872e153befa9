#include "analyzer/domains/ip/routers.hpp"

#include <fmt/core.h>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/ip/kinds.hpp"
#include "base/text.hpp"
#include "wire/events/failure_reasons.hpp"

namespace mcscope::analyzer::ip {
namespace {

// No path in one network has more routers.
constexpr uint8_t kAmpleHops = 20;

const MarkingUse& most_hops(const Stream::Sighting& sighting) {
  return *std::ranges::max_element(sighting.markings, {},
                                   [](const MarkingUse& use) { return use.marking.hop_limit; });
}

bool is_low(const MarkingUse& use) {
  return use.marking.hop_limit != 0 && use.marking.hop_limit <= kAmpleHops;
}

const char* hop_field(const Gid& group) { return group.is_ipv4() ? "TTL" : "hop limit"; }

}  // namespace

Routers::Routers(const Analysis& analysis, const Signalling& signalling, const Neighbours& neighbours)
    : analysis_(analysis), signalling_(signalling), neighbours_(neighbours) {
  for (const Stream& stream : analysis.streams) {
    const auto& nearest =
        *std::ranges::max_element(stream.sightings, {}, [&](const Stream::Sighting& sighting) {
          return std::pair(most_hops(sighting).marking.hop_limit, stream.sender_point == sighting.place);
        });
    if (is_switched_as_ip(stream) && std::ranges::any_of(nearest.markings, is_low))
      nearest_.emplace(stream.source, analysis.places[nearest.place].point);
  }
  // Whatever of the sender's multicast does arrive shows the distance best.
  for (const Stream& stream : analysis.streams) {
    const auto from = nearest_.find(stream.source);
    const Stream::Sighting* start = from == nearest_.end() ? nullptr : stream.sighting_at(from->second);
    if (start == nullptr) continue;
    const uint8_t sent = most_hops(*start).marking.hop_limit;
    for (const Stream::Sighting& sighting : stream.sightings) {
      const MarkingUse& use = most_hops(sighting);
      if (use.marking.hop_limit == 0 || use.marking.hop_limit > sent) continue;
      const auto routers = static_cast<uint8_t>(sent - use.marking.hop_limit);
      const auto [known, added] =
          by_multicast_.try_emplace({analysis.places[sighting.place].point, stream.source});
      if (added || routers < known->second.routers) known->second = {use.first, sent, routers};
    }
  }
}

std::optional<Routers::Distance> Routers::distance(const Gid& source, PointId to) const {
  const auto from = nearest_.find(source);
  if (from == nearest_.end()) return std::nullopt;
  if (const auto known = by_multicast_.find({to, source}); known != by_multicast_.end()) {
    const auto& [at, sent, routers] = known->second;
    return Distance{routers,
                    true,
                    {at, fmt::format("this packet of the sender arrives with {} {} of {}", hop_field(source),
                                     sent - routers, sent)}};
  }
  if (auto found = by_unicast(source, from->second, to)) return found;
  return by_subnets(source, from->second, to);
}

std::optional<Routers::Distance> Routers::by_unicast(const Gid& source, PointId from, PointId to) const {
  const Heard* far = neighbours_.heard(to, source);
  const Heard* near = neighbours_.heard(from, source);
  const bool at_sender = analysis_.points[from].owns(source);
  // The receiver's answers cross the same routers.
  for (const Gid& address : analysis_.points[to].addresses) {
    if (far == nullptr && at_sender) far = neighbours_.heard(from, address);
  }
  if (far == nullptr || (near == nullptr && !at_sender && far->routers() != 0U)) return std::nullopt;
  const uint32_t before = near != nullptr ? near->routers().value_or(0) : 0;
  const uint32_t routers = std::max(far->routers().value_or(0), before) - before;
  return Distance{routers,
                  true,
                  {far->at, fmt::format("unicast between the two arrives with {} {}", hop_field(source),
                                        far->hop_limit)}};
}

std::optional<Routers::Distance> Routers::by_subnets(const Gid& source, PointId from, PointId to) const {
  if (const auto apart = neighbours_.subnets_without(to, source);
      apart && analysis_.points[from].owns(source))
    return Distance{1, false, *apart};
  // One link has one querier. Switches of one VLAN may each have their own, but then in one subnet.
  const Querier& here = signalling_.querier_of(to, source);
  const Querier& there = signalling_.querier_of(from, source);
  if (here.addresses.empty() || there.addresses.empty()) return std::nullopt;
  const Gid& querier = *here.addresses.begin();
  const Gid& other = *there.addresses.begin();
  const auto is_across = [&](const Gid& own) {
    if (!source.is_ipv4())
      return !own.is_ipv4() && own.prefix() >> 48 != 0xfe80 && shared_bits(own, source) < 64;
    return shared_bits(own, querier) > shared_bits(own, other) &&
           shared_bits(source, other) > shared_bits(source, querier) && shared_bits(own, source) < 24;
  };
  if (std::ranges::any_of(here.addresses, [&](const Gid& each) { return there.addresses.contains(each); }) ||
      std::ranges::none_of(analysis_.points[to].addresses, is_across))
    return std::nullopt;
  return Distance{1,
                  false,
                  {here.queries.front().at,
                   fmt::format("the querier here is {}, and at {} it is {}", querier.short_text(),
                               analysis_.points[from].name, other.short_text())}};
}

bool Routers::ran_out_of_hops(const Misdelivery& message) const {
  const uint8_t hops = message.marking.hop_limit;
  const auto from = nearest_.find(message.stream.source);
  if (hops == 0 || hops > kAmpleHops || message.unseen || from == nearest_.end()) return false;
  // The marking may be from further along the way, where a hop has been spent already.
  const Stream::Sighting* start = message.stream.sighting_at(from->second);
  if (start == nullptr || std::ranges::none_of(start->markings, [&](const MarkingUse& use) {
        return use.marking.hop_limit == hops;
      }))
    return false;
  const auto away = distance(message.stream.source, analysis_.places[message.place].point);
  return away && hops <= away->routers;
}

// Two MACs that send the stream in the same time. One that takes over from another does not overlap with it.
std::optional<Routers::Forwarders> Routers::forwarders(const Stream& stream, PlaceId place, Time time) const {
  constexpr Duration kLag = 100 * kMillisecond;
  const Stream::Sighting* sighting = stream.sighting_at(place);
  if (sighting == nullptr || sighting->markings.size() < 2) return std::nullopt;
  const Stream::Sighting* sender = stream.sender_point ? stream.sighting_at(*stream.sender_point) : nullptr;
  const uint8_t unrouted = sender != nullptr ? most_hops(*sender).marking.hop_limit : 0;
  std::vector<const MarkingUse*> current;
  for (const MarkingUse& use : sighting->markings) {
    if (use.marking.source_mac == 0 || use.marking.direction == wire::Direction::out ||
        !use.when.overlaps({time - kLag, time + kLag}))
      continue;
    for (const MarkingUse* other : current) {
      const Marking& a = other->marking;
      const Marking& b = use.marking;
      const bool together =
          other->when.overlaps(use.when) || std::abs(other->when.to - time) <= 10 * kMicrosecond;
      if (together && a.source_mac != b.source_mac && a.interface == b.interface && a.vlan == b.vlan &&
          (a.hop_limit != unrouted || b.hop_limit != unrouted))
        return Forwarders{other, &use};
    }
    current.push_back(&use);
  }
  return std::nullopt;
}

bool Routers::came_from_two(const Misdelivery& message) const {
  return forwarders(message.stream, message.place, message.time).has_value();
}

Finding Routers::hop_limit_finding(const Tally& lost, const Distance& away) const {
  const Stream& stream = analysis_.streams[lost.rows[0]->stream];
  const PointId from = nearest_.at(stream.source);
  const auto hops_of = [](const MarkingUse& use) { return use.marking.hop_limit; };
  const uint8_t hops = hops_of(*std::ranges::min_element(stream.sighting_at(from)->markings, {}, hops_of));
  Finding finding =
      finding_from(analysis_, lost, kTtlExpired, away.exact ? Confidence::likely : Confidence::possible);
  finding.summary =
      fmt::format("{} missed {} of {} to {}: they have {} {} at {}, and {}{} between",
                  analysis_.place_name(lost.place), grouped(lost.count), counted(lost.sent, "message"),
                  group_text(lost.mgid), hop_field(stream.group), hops, analysis_.points[from].name,
                  away.exact ? "" : "at least ", counted(away.routers, "router lies", "routers lie"));
  finding.evidence.push_back(away.evidence);
  const char* setting = stream.qpn               ? "hop_limit in the address handle"
                        : stream.group.is_ipv4() ? "IP_MULTICAST_TTL"
                                                 : "IPV6_MULTICAST_HOPS";
  finding.fix = fmt::format("raise the {} on {} by at least {} ({})", hop_field(stream.group),
                            stream.source.short_text(), away.routers + 1 - hops, setting);
  finding.fault = stream.source.short_text();
  return finding;
}

void Routers::diagnose_hop_limits(Conclusions& out) const {
  if (nearest_.empty()) return;
  const auto distance_of = [&](const Tally& lost) {
    return distance(analysis_.streams[lost.rows[0]->stream].source, analysis_.places[lost.place].point);
  };
  for (const Tally& lost : tally(analysis_, Outcome::missing, kTtlExpired)) {
    const auto away = distance_of(lost);
    if (away && speaks_for_itself(analysis_, *lost.rows[0]))
      out.findings.push_back(hop_limit_finding(lost, *away));
  }
  // A member that gets nothing shares no message by which to align its clock. It could get none at any time.
  for (const Tally& lost : tally(analysis_, Outcome::unknown, Reason::unaligned)) {
    const Row& row = *lost.rows[0];
    const Stream& stream = analysis_.streams[row.stream];
    const auto away = distance_of(lost);
    if (!away || row.received != 0 || row.memberships.empty() || !speaks_for_itself(analysis_, row)) continue;
    // The group may well have come, by a port that was not captured.
    const auto other_port = [](const BlindInterval& blind) {
      return blind.reason.starts_with(wire::kPortMissed);
    };
    if (std::ranges::any_of(analysis_.places[lost.place].blind, other_port)) continue;
    const Stream::Sighting* start = stream.sighting_at(nearest_.at(stream.source));
    if (start == nullptr || !is_low(most_hops(*start)) || most_hops(*start).marking.hop_limit > away->routers)
      continue;
    out.findings.push_back(hop_limit_finding(lost, *away));
    out.findings.back().details.emplace_back(
        "the two clocks could not be aligned, so the ledger has these as unknown");
  }
}

void Routers::diagnose_forwarders(Conclusions& out) const {
  for (const Tally& copies : tally(analysis_, Outcome::duplicated, kTwoForwarders)) {
    const Row& row = *copies.rows[0];
    if (!speaks_for_itself(analysis_, row)) continue;
    Finding finding = finding_from(analysis_, copies, kTwoForwarders, Confidence::likely);
    finding.summary = fmt::format("{} got {} of the {} to {}", analysis_.place_name(copies.place),
                                  counted(copies.count, "extra copy", "extra copies"),
                                  counted(copies.sent, "message"), group_text(copies.mgid));
    finding.fix =
        "check that both routers run PIM on this link and are neighbours (show ip pim neighbor), so that "
        "one wins the assert; or remove one static route";
    const Stream& stream = analysis_.streams[row.stream];
    for (const MarkingUse& use : stream.sighting_at(row.place)->markings) {
      const auto two = forwarders(stream, row.place, std::max(use.when.from, copies.when.from));
      if (!two) continue;
      const Mac one = two->first->marking.source_mac;
      const Mac other = two->second->marking.source_mac;
      finding.fault = mac_text(std::min(one, other)) + " and " + mac_text(std::max(one, other));
      finding.summary += ": both " + finding.fault + " forward it";
      for (const MarkingUse* each : {two->first, two->second})
        finding.evidence.push_back(
            {each->first, fmt::format("the first of {} from {}", counted(each->packets, "packet"),
                                      mac_text(each->marking.source_mac))});
      break;
    }
    out.findings.push_back(std::move(finding));
  }
}

void Routers::diagnose(Conclusions& out) const {
  diagnose_hop_limits(out);
  diagnose_forwarders(out);
}

}  // namespace mcscope::analyzer::ip
