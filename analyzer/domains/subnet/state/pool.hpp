// The MLID pool: its size, and who holds it.
#pragma once

#include "analyzer/core/fabric.hpp"

namespace mcscope::analyzer {

// What has been seen of the MLID pool.
struct PoolCount {
  uint32_t used = 0;
  uint32_t seen = 0;   // MLIDs that were in use at some time since the SM started
  uint32_t freed = 0;  // how often one was given back
  uint16_t highest = 0;

  bool operator==(const PoolCount&) const = default;
};

// A join that took an MLID, or may have.
struct Creation {
  Time time = 0;
  Gid gid;
  uint16_t mlid = 0;
  bool certain = false;
  FrameRef at;
};

struct PoolUse {
  struct Holder {
    Gid gid;
    uint32_t groups = 0;  // of which it is a full member
    uint32_t alone = 0;   // the only one
  };
  struct Kind {
    std::string_view name;  // "IPoIB IPv4", "IPv6 solicited-node", ...
    uint32_t groups = 0;
  };

  uint32_t used = 0;            // MLIDs of the groups that were seen
  uint16_t highest = 0;         // MLID
  uint32_t without_holder = 0;  // MLIDs whose groups have no known full member
  std::vector<Holder> holders;  // the largest first
  std::vector<Kind> kinds;      // the largest first
};

// The switch with the smallest multicast table, which is the pool's size.
std::optional<NodeId> pool_limiter(const FabricState& fabric);
std::optional<uint32_t> pool_size(const FabricState& fabric);
// Takes time in proportion to all memberships.
PoolUse pool_use(const FabricState& fabric, Time time);

}  // namespace mcscope::analyzer
