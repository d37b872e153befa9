// One netdev, through the ethtool ioctl, which alone gives a driver's own statistics.
#pragma once

#include "base/descriptor.hpp"
#include "wire/events/qos.hpp"

namespace mcscope::capture {

class EthtoolPort {
 public:
  using Readings = std::vector<std::pair<std::string, uint64_t>>;

  explicit EthtoolPort(std::string netdev);

  wire::LinkSettings link() const;
  // Empty if the driver has none, or if their list changed just now. The names are read each time, as mlx5
  // changes the list with the PFC setting and the number of queues.
  Readings statistics();

 private:
  bool ask(void* command) const;

  Descriptor socket_;
  std::string netdev_;
  Buffer names_;
  Buffer values_;
};

}  // namespace mcscope::capture
