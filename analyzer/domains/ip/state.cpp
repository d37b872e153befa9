#include "analyzer/domains/ip/state.hpp"

namespace mcscope::analyzer::ip {

const Querier& Signalling::querier_of(PointId point, const Gid& group) const {
  return entry_or_empty(queriers, {point, group.is_ipv4()});
}

bool knows_reporter(const Point& point, const Gid& group) {
  return std::ranges::any_of(point.addresses, [&](const Gid& address) {
    return group.is_ipv4() ? address.is_ipv4() : address.prefix() >> 48 == 0xfe80;
  });
}

bool is_unspecified(const Gid& address) { return address.empty() || address == Gid::from_ipv4(0); }

bool is_link_local(const Gid& group) {
  return group.is_ipv4() ? group.ipv4() >> 8 == 0xe00000 : (group.bytes[1] & 0xf) <= 2;
}

bool is_switched_as_ip(const Stream& stream) {
  return stream.mgid == stream.group && !pkey_of(stream.mgid) &&
         stream.sightings[0].markings[0].marking.transport != wire::Transport::infiniband;
}

const char* protocol_for(const Gid& group) { return group.is_ipv4() ? "IGMP" : "MLD"; }

// Loss makes a stream look slower, so the best of a few places counts.
Duration pace_of(const Stream& stream, PlaceId place) {
  Duration pace = kForever;
  for (const Stream::Sighting* seen :
       {&stream.sightings.front(), &stream.sightings.back(), stream.sighting_at(place),
        stream.sighting_at(stream.sender_point.value_or(place))}) {
    if (seen != nullptr && seen->packets > 1)
      pace = std::min(pace, (seen->when.to - seen->when.from) / static_cast<Duration>(seen->packets - 1));
  }
  return pace == kForever ? 0 : std::min(pace, kSlowestPace);
}

}  // namespace mcscope::analyzer::ip
