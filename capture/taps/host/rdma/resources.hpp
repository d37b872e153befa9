// What RDMA netlink says about a device: its port's state, its QPs and its rdma_cm IDs.
#pragma once

#include <map>

#include "capture/taps/socket/netlink.hpp"
#include "wire/events/host.hpp"

namespace mcscope::capture {

struct RdmaPortId {
  std::string device;
  uint32_t device_index = 0;
  uint8_t port = 0;
};

// Throws Error if the kernel does not list the device.
RdmaPortId find_rdma_port(const std::string& device, uint8_t port);

// Of QPs and IDs, it gives only those that can take part in multicast on the port. Its calls throw Error.
class RdmaResources {
 public:
  struct QpAnswer {
    enum class Kind : uint8_t {
      datagram,
      other,     // of another type or port
      portless,  // in RESET, or an RSS QP; the kernel describes these only in a dump
      absent
    };
    Kind kind = Kind::absent;
    wire::HostQp qp;
    std::optional<uint32_t> pd;  // the kernel's own QPs name none
  };
  // Tells which program has made or destroyed a QP, without a question to the adapter.
  struct Contexts {
    static constexpr int64_t kKernel = -1;
    std::map<uint32_t, int64_t> of_pd;
    // For each verbs context, how many queues complete into each of its CQs.
    std::map<int64_t, std::map<uint32_t, uint64_t>> cq_uses;
  };

  explicit RdmaResources(RdmaPortId name);

  // The names, the states and the LIDs.
  wire::RdmaPort port();
  // How many the device has of each kind of resource, such as "qp". The adapter is not asked.
  std::map<std::string, uint64_t> counts();
  Contexts contexts();
  std::map<uint32_t, wire::CmId> cm_ids();
  // The kernel queries every QP of the device for this, which on mlx5 is a firmware command for each.
  std::map<uint32_t, wire::HostQp> dump_qps();
  QpAnswer find_qp(uint32_t qpn);

 private:
  RdmaPortId name_;
  Netlink netlink_;
};

}  // namespace mcscope::capture
