// What the nodes themselves say: topology, P_Keys, multicast tables, SL-to-VL maps and port counters.
#pragma once

#include <infiniband/ibnetdisc.h>

#include <set>

#include "capture/snapshot/mad_client.hpp"

namespace mcscope::capture {

// The outcome of one part. It is complete if there is no `gap`.
struct Listing {
  uint64_t count = 0;
  std::string gap;
};

// A port that can join groups: an adapter's or a router's, or a switch's port 0.
struct EndPort {
  const ibnd_port_t* port = nullptr;
  std::vector<uint64_t> guids;    // its own, then those of its virtual functions
  std::set<uint16_t> partitions;  // P_Keys without the membership bit
};

class Subnet {
 public:
  Subnet(MadClient& client, const SnapshotOptions& options) : client_(client), options_(options) {}

  // In this order.
  Listing discover();
  Listing read_pkeys();
  Listing read_multicast_tables();
  Listing read_sl_to_vl();
  Listing read_counters(const std::set<uint16_t>& mlids);
  Listing read_all_counters();

  bool whole() const { return whole_; }
  const std::vector<EndPort>& end_ports() const { return end_ports_; }
  // How many MLIDs the SM can hand out: as many as the smallest switch holds.
  unsigned mlid_pool() const;

 private:
  // Of both ends of these ports' links.
  Listing read_links(const std::vector<const ibnd_port_t*>& links, bool twice);
  ib_portid_t route_to(const ibnd_port_t& port) const;
  bool read_pkeys_of(EndPort& end);
  bool read_aliases_of(EndPort& end);
  bool read_table_of(ibnd_node_t& node);
  Listing listing(uint64_t count, const std::set<std::string>& silent) const;

  MadClient& client_;
  const SnapshotOptions& options_;
  std::unique_ptr<ibnd_fabric_t, decltype(&ibnd_destroy_fabric)> fabric_{nullptr, ibnd_destroy_fabric};
  bool whole_ = false;
  std::vector<ibnd_node_t*> switches_;
  std::vector<EndPort> end_ports_;
  std::map<uint16_t, std::vector<const ibnd_port_t*>> trees_;  // switch ports by MLID
};

}  // namespace mcscope::capture
