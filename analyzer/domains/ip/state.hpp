// What IGMP and MLD showed.
#pragma once

#include <map>

#include "analyzer/core/basics.hpp"

namespace mcscope::analyzer {

struct IpState {
  struct Seen {
    Time time;
    FrameRef at;
  };
  // One point's view of one IP version's general queries.
  struct Querier {
    std::vector<Seen> queries;
    Duration interval = 125 * kSecond;
    Duration max_response = 10 * kSecond;

    // How long a switch keeps a membership that nobody renews.
    Duration membership_lifetime() const { return 2 * interval + max_response; }
  };

  std::map<std::pair<PointId, bool>, Querier> queriers;  // by point, and whether IPv4
  // The reports that renewed a group at a point: its own where its address is known, else anyone's.
  std::map<std::pair<PointId, Gid>, std::vector<Seen>> reports;

  const Querier& querier_of(PointId point, const Gid& group) const;
  // The last report before `time`, if it had run out by then and no query had come to renew it.
  const Seen* expired_report(PointId point, const Gid& group, Time time) const;
};

}  // namespace mcscope::analyzer
