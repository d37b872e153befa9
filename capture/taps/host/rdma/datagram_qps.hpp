// Keeps up with a port's UD and raw-packet QPs, without having the adapter queried about all others again.
#pragma once

#include <set>

#include "capture/taps/host/rdma/qp_search.hpp"

namespace mcscope::capture {

class DatagramQps {
 public:
  explicit DatagramQps(const RdmaPortId& name) : resources_(name), search_(std::in_place, resources_) {}
  DatagramQps(const DatagramQps&) = delete;

  // Lists the device's QPs once, and from then on asks for the datagram QPs by number. `announced` holds the
  // numbers that a probe has reported since the last call. Without it, new QPs are looked for when the
  // device's counts of resources have changed. Throws Error while the QPs cannot be listed.
  std::map<uint32_t, wire::HostQp> read(const std::optional<std::set<uint32_t>>& announced);

 private:
  struct Watched {
    std::optional<wire::HostQp> qp;
    bool announced = false;  // so it is a datagram QP, whether or not it has been described
    bool exists = true;
    uint64_t vain_questions = 0;
  };
  enum class Due : uint8_t { nothing, listing, dump };

  // Returns whether one is being set up.
  bool ask_by_number();
  void list();
  // Returns whether it has found all.
  bool search();
  void dump();
  std::map<std::string, uint64_t> counts();

  RdmaResources resources_;
  std::optional<QpSearch> search_;  // none once it has failed
  std::map<uint32_t, Watched> watched_;
  std::map<std::string, uint64_t> counts_;
  Due due_ = Due::listing;
  std::optional<Duration> next_listing_;  // on the steady clock; nothing before the first
  std::string failure_;
};

}  // namespace mcscope::capture
