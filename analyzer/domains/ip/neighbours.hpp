// What ordinary IP headers tell: whose capture a file is, and how many routers lie between two hosts.
#pragma once

#include <map>
#include <set>

#include "analyzer/core/domain.hpp"

namespace mcscope::analyzer::ip {

// The packets of one source at one point that crossed the fewest routers.
struct Heard {
  uint8_t hop_limit = 0;
  FrameRef at;

  // Systems start with 32, 64, 128 or 255. Nothing for a value that no short path leaves of those.
  std::optional<uint32_t> routers() const;
};

class Neighbours {
 public:
  void observe(const Observation& seen);
  std::vector<AddressClaim> identify(const Analysis& analysis) const;

  const Heard* heard(PointId point, const Gid& source) const;
  // Whether the capture holds what its own host sends, and anything but multicast data.
  bool shows_own_frames(const Analysis& analysis, PointId point) const;
  bool shows_other_traffic(PointId point) const { return links_.contains(point); }
  // One of the point's subnets, if its agent recorded them and none holds the address.
  std::optional<Evidence> subnets_without(PointId point, const Gid& address) const;

 private:
  struct Subnet {
    Gid address;
    uint32_t length = 0;
    FrameRef at;
  };
  struct Link {
    std::set<std::pair<Mac, Mac>> flows;  // unicast, from and to
    std::set<Mac> routers;
    std::set<Gid> senders;  // on this link
    std::vector<Subnet> subnets;
  };

  std::optional<PointId> owner_of(const Analysis& analysis, Mac mac) const;
  std::optional<Mac> host_of(const Analysis& analysis, const Link& link) const;

  std::map<PointId, Link> links_;
  std::map<Mac, std::set<Gid>> addresses_;
  std::map<std::pair<PointId, Gid>, Heard> heard_;
};

// How many leading bits two addresses share, counted as their own IP version does.
uint32_t shared_bits(const Gid& a, const Gid& b);

}  // namespace mcscope::analyzer::ip
