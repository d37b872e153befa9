// Which port to capture on, from what a survey found.
#pragma once

#include <map>
#include <set>

#include "capture/os/port.hpp"
#include "wire/events/socket.hpp"

namespace mcscope::capture {

// The netdevs on which a group has shown.
struct GroupPresence {
  std::set<std::string> joined, sent, arriving;
};

struct Survey {
  wire::GroupFilter wanted;  // empty for all multicast
  bool rdma_only = false;    // only an RDMA port will do
  std::map<Gid, GroupPresence> groups;
  std::vector<std::string> netdevs;  // those that a program could use
  std::vector<PortNames> rdma_ports;
  std::vector<wire::Route> routes;
  // Pairs of a netdev and one that is built on it, however many lie between. A capture on the first sees the
  // packets of a VLAN, bond or bridge, but not those of an IPoIB partition.
  std::set<std::pair<std::string, std::string>> stacked, partitions;
};

struct PortChoice {
  PortNames port;
  std::string reason;
};

// Throws Error unless everything points to one port.
PortChoice choose_port(const Survey& survey);

// What the survey has found since that a capture on `port` does not see; empty if nothing.
std::string missed_by(const PortNames& port, const Survey& survey);

// For the receivers of one IP group: where it arrives, else where it is joined or sent, else where the kernel
// would join it. Throws Error if there is no such netdev.
std::string likeliest_netdev(const Gid& group, const Survey& survey);

}  // namespace mcscope::capture
