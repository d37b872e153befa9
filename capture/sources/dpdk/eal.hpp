// Starts DPDK, and finds the one port that it may use.
#pragma once

#include "capture/sources/source.hpp"

namespace mcscope::capture {

// Throws Error if `result` is a negative error number.
void check_dpdk(int result, std::string_view what);

struct DpdkPort {
  uint16_t id = 0;
  std::string name;
  std::string driver;
  std::string netdev;  // empty if the kernel has none for it
  bool is_virtual = false;
};

class Eal {
 public:
  // Refuses, before it is started, any port on which DPDK could take packets from applications.
  explicit Eal(const SourceOptions& options);
  Eal(const Eal&) = delete;
  ~Eal();

  const DpdkPort& port() const { return port_; }

 private:
  std::vector<std::string> arguments_;
  DpdkPort port_;
};

// Has the port drop the UDP multicast of other groups. Returns false, with no rule left, where it cannot.
bool narrow_to_groups(uint16_t port, const wire::GroupFilter& groups, uint16_t queues);

}  // namespace mcscope::capture
