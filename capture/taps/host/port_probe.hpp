// What the kernel tells about a port only to a verbs context, or not at all, and a probe can see.
#pragma once

#include <memory>
#include <set>

#include "capture/taps/host/rdma/resources.hpp"

namespace mcscope::capture {

struct ProbedPort {
  uint16_t mtu = 0;
  uint32_t qkey_violations = 0;
  uint32_t pkey_violations = 0;
  uint32_t max_mcast_grp = 0;
  uint32_t max_mcast_qp_attach = 0;
  uint32_t max_total_mcast_qp_attach = 0;
};

// For one thread. Its calls throw Error.
class PortProbe {
 public:
  struct News {
    std::optional<ProbedPort> port;
    std::optional<std::set<uint32_t>> new_qps;  // UD and raw-packet; nothing if reports were lost
  };

  virtual ~PortProbe() = default;

  // The port must have been queried since the last call, as RDMA netlink and sysfs do for its state.
  virtual News take() = 0;
};

// What the module `probes` exports.
using OpenPortProbe = void(const RdmaPortId& port, std::unique_ptr<PortProbe>& opened);

}  // namespace mcscope::capture
