// What IGMP, MLD and PIM showed. Each list is in the order of time.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/core/analysis.hpp"
#include "wire/pim.hpp"

namespace mcscope::analyzer::ip {

struct Seen {
  Time time = 0;
  FrameRef at;
};

// One point's view of one IP version's general queries.
struct Querier {
  std::vector<Seen> queries;
  std::set<Gid> addresses;
  Duration interval = 125 * kSecond;
  Duration max_response = 10 * kSecond;

  // How long a switch keeps a membership that nobody renews.
  Duration membership_lifetime() const { return 2 * interval + max_response; }
};

struct Leave : Seen {
  PointId point = 0;
  Gid host;
  std::vector<Gid> sources;  // it gives up only these; empty for the whole group
};

struct PimSeen : Seen {
  Gid router;
  wire::PimRequest request;
};

struct Signalling {
  std::map<std::pair<PointId, bool>, Querier> queriers;  // by point, and whether IPv4
  // The reports that renewed a group at a point: its own where its address is known, else anyone's.
  std::map<std::pair<PointId, Gid>, std::vector<Seen>> reports;
  // The hosts whose reports of a group a point saw.
  std::map<std::pair<PointId, Gid>, std::set<Gid>> reporters;
  std::map<Gid, std::vector<Leave>> leaves;
  std::map<std::pair<PointId, Gid>, std::vector<PimSeen>> pim;  // by point and group
  std::map<std::pair<PointId, Gid>, Mac> routers;               // by point and address

  const Querier& querier_of(PointId point, const Gid& group) const;
};

template <class Map>
const typename Map::mapped_type& entry_or_empty(const Map& map, typename Map::key_type key) {
  static const typename Map::mapped_type kEmpty{};
  const auto found = map.find(key);
  return found == map.end() ? kEmpty : found->second;
}

// The entries of a list whose times lie in `when`.
template <class Entry>
std::span<const Entry> during(const std::vector<Entry>& list, const Interval& when) {
  const auto first = std::ranges::lower_bound(list, when.from, {}, &Entry::time);
  return {first, std::max(first, std::ranges::upper_bound(list, when.to, {}, &Entry::time))};
}

// Whether the address from which the point's host would report this group is known.
bool knows_reporter(const Point& point, const Gid& group);
// 0.0.0.0 or ::.
bool is_unspecified(const Gid& address);
// Such groups are flooded, and never routed.
bool is_link_local(const Gid& group);
// Whether IP's switches and routers carry the stream, and not an InfiniBand subnet.
bool is_switched_as_ip(const Stream& stream);
const char* protocol_for(const Gid& group);

// A slower stream is not steady, and multiples of its pace could overflow.
constexpr Duration kSlowestPace = 3600 * kSecond;
// The mean time between the stream's messages; 0 if it has only one.
Duration pace_of(const Stream& stream, PlaceId place);

}  // namespace mcscope::analyzer::ip
