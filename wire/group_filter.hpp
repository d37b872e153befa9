#pragma once

#include <string>
#include <vector>

#include "wire/gid.hpp"

namespace mcscope::wire {

// The groups that the user named, each as an MGID, an IP address or an MLID.
struct GroupFilter {
  std::vector<Gid> addresses;
  std::vector<uint16_t> mlids;

  // Throws, naming the argument that is no group.
  static GroupFilter parse(const std::vector<std::string>& arguments);

  bool empty() const { return addresses.empty() && mlids.empty(); }
  // Whether the group was named; `mlid` is 0 where it has none.
  bool names(const Gid& mgid, uint16_t mlid = 0) const;
  bool admits(const Gid& mgid, uint16_t mlid = 0) const { return empty() || names(mgid, mlid); }
};

}  // namespace mcscope::wire
