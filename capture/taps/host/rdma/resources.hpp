// The QPs and rdma_cm IDs of a device, from RDMA netlink.
#pragma once

#include <map>

#include "wire/events/host.hpp"

namespace mcscope::capture {

struct PortName {
  std::string device;
  uint32_t device_index = 0;
  uint8_t port = 0;
};

// By number; only those that can take part in multicast. Nothing if the kernel does not say.
std::optional<std::map<uint32_t, wire::HostQp>> list_qps(const PortName& name);
std::optional<std::map<uint32_t, wire::CmId>> list_cm_ids(const PortName& name);

}  // namespace mcscope::capture
