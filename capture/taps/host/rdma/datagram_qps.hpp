// Keeps up with a port's UD and raw-packet QPs, without having the adapter queried about all others again.
#pragma once

#include <set>

#include "capture/taps/host/rdma/resources.hpp"

namespace mcscope::capture {

class DatagramQps {
 public:
  explicit DatagramQps(const PortName& name) : resources_(name) {}

  // Dumps the device's QPs once, and from then on asks for the datagram QPs by number. `announced` holds the
  // numbers that a probe has reported since the last call. Without it, the dump is repeated when the device's
  // counts of resources have changed. Throws Error while the QPs cannot be listed.
  std::map<uint32_t, wire::HostQp> read(const std::optional<std::set<uint32_t>>& announced);

 private:
  struct Watched {
    std::optional<wire::HostQp> qp;
    uint64_t vain_questions = 0;
  };

  // Returns whether one is being set up.
  bool ask_by_number();
  void dump();
  std::map<std::string, uint64_t> counts();

  RdmaResources resources_;
  std::map<uint32_t, Watched> watched_;
  std::map<std::string, uint64_t> counts_;
  bool dump_due_ = true;
  Duration next_dump_ = 0;  // on the steady clock
  std::string dump_failure_;
};

}  // namespace mcscope::capture
