// The kernel's lists of UDP sockets, joins and routes, and its counters. The parsers skip lines that they do
// not understand.
#pragma once

#include <istream>
#include <map>
#include <vector>

#include "capture/taps/socket/netdevs.hpp"

namespace mcscope::capture {

struct SocketReading {
  wire::UdpSocket socket;
  uint32_t drops = 0;
  uint32_t queued = 0;  // bytes
};

// From sock_diag, or from /proc/net/udp and udp6 where the kernel lacks that.
std::vector<SocketReading> list_udp_sockets(Netlink& sock_diag, Netdevs& netdevs);
std::vector<SocketReading> parse_udp_sockets(std::string_view text);

// The netdevs' joins, from /proc/net/igmp, igmp6, and mcfilter followed by mcfilter6. The groups that every
// netdev is in are left out.
std::vector<wire::GroupJoin> parse_joins(std::string_view igmp, std::string_view igmp6,
                                         std::string_view filters,
                                         const std::function<std::string(uint32_t index)>& netdev_name);

// From /proc/net/route. Empty if the table is too large to record.
std::vector<wire::Route> parse_routes(std::istream& text);

// One of the counters in /proc/net/snmp, snmp6, netstat, sockstat or sockstat6; 0 if it is absent. The
// section is "Udp" or "FRAG", and empty in snmp6.
int64_t counter_in(std::string_view text, std::string_view section, std::string_view name);

// The netdev's packets received, and its tx_dropped, from /proc/net/dev. For "any", what all received.
struct NetdevCounts {
  uint64_t received = 0;
  uint64_t transmit_drops = 0;
};
NetdevCounts parse_netdev_counts(std::string_view text, std::string_view netdev);

}  // namespace mcscope::capture
