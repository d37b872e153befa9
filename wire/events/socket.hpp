// A host's UDP sockets, and what its kernel drops between them and the port. docs/events/socket.md describes
// each record. One with `age` tells of a change since the reading that much earlier; in a file's first
// listing the age is 0.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// In TapStatus.
constexpr std::string_view kSocketTap = "sockets";
constexpr std::string_view kSocketJoinsTap = "socket-joins";
constexpr std::string_view kDropsTap = "drops";

// A reading of a UDP socket that can receive multicast and has dropped datagrams: each such socket when a
// file begins, then whenever it has dropped more.
struct SocketDrops {
  static constexpr uint16_t kType = 130;
  static constexpr std::string_view kName = "socket_drops";

  uint64_t inode = 0;
  uint32_t pid = 0;  // 0 if its owner could not be found
  std::string process;
  std::optional<Gid> group;  // absent for a socket bound to any address, which gets every group on its port
  uint16_t port = 0;
  uint64_t total = 0;  // since the socket was made
  uint64_t rise = 0;   // since the reading `age` earlier; 0 for what was dropped before the recording
  Duration age = 0;
  uint32_t queued = 0;    // bytes of its buffer in use
  bool overflow = false;  // the host also counted datagrams for which there was no room

  void fields(FieldVisitor& visit) {
    visit(1, "inode", inode), visit(2, "pid", pid), visit(3, "process", process), visit(4, "group", group);
    visit(5, "port", port), visit(6, "total", total), visit(7, "rise", rise), visit(8, "age", age);
    visit(9, "queued", queued), visit(10, "overflow", overflow);
  }
};

// The netdev's tx_dropped rose since the reading `age` earlier. A capture on it shows those packets as sent.
struct TransmitDrops {
  static constexpr uint16_t kType = 131;
  static constexpr std::string_view kName = "transmit_drops";

  std::string netdev;
  bool ipoib = false;
  uint64_t rise = 0;
  Duration age = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "netdev", netdev), visit(2, "ipoib", ipoib), visit(3, "rise", rise), visit(4, "age", age);
  }
};

// A UDP socket that has a port.
struct UdpSocket {
  static constexpr uint16_t kType = 132;
  static constexpr std::string_view kName = "udp_socket";

  uint64_t inode = 0;
  bool present = true;
  Duration age = 0;
  uint32_t pid = 0;  // 0 if its owner could not be found
  std::string process;
  Gid address;  // 0.0.0.0 or :: for any
  uint16_t port = 0;
  bool ipv6_only = false;
  std::string netdev;       // if it is bound to one
  std::optional<Gid> peer;  // if it is connected
  uint16_t peer_port = 0;
  // Bytes that its joins and filters take; a socket with none has joined nothing. Absent without sock_diag.
  std::optional<uint32_t> option_memory;

  void fields(FieldVisitor& visit) {
    visit(1, "inode", inode), visit(2, "present", present), visit(3, "age", age), visit(4, "pid", pid);
    visit(5, "process", process), visit(6, "address", address), visit(7, "port", port);
    visit(8, "ipv6_only", ipv6_only), visit(9, "netdev", netdev), visit(10, "peer", peer);
    visit(11, "peer_port", peer_port), visit(12, "option_memory", option_memory);
  }
};

// A socket's join of a group on a netdev; or, without an inode, all joins of it on that netdev together.
struct GroupJoin {
  static constexpr uint16_t kType = 133;
  static constexpr std::string_view kName = "group_join";

  uint64_t inode = 0;
  bool present = true;
  Duration age = 0;
  std::string netdev;
  Gid group;
  // Senders, joined by commas. A netdev's list shows those that some join asks for, and that all joins block.
  std::string included;
  std::string excluded;
  bool only_included = false;   // no other sender is admitted
  std::string partly_excluded;  // those that some of a netdev's joins block

  void fields(FieldVisitor& visit) {
    visit(1, "inode", inode), visit(2, "present", present), visit(3, "age", age), visit(4, "netdev", netdev);
    visit(5, "group", group), visit(6, "included", included), visit(7, "excluded", excluded);
    visit(8, "only_included", only_included), visit(9, "partly_excluded", partly_excluded);
  }
};

// What only a probe can read of a socket that has joined a group or cleared IP_MULTICAST_ALL.
struct SocketOptions {
  static constexpr uint16_t kType = 134;
  static constexpr std::string_view kName = "socket_options";

  uint64_t inode = 0;
  bool joins_listed = false;     // each has a GroupJoin
  bool own_ipv4_groups = false;  // it does not get the groups that other sockets joined
  bool own_ipv6_groups = false;
  bool port_chosen = false;  // by the program, and not by the kernel

  void fields(FieldVisitor& visit) {
    visit(1, "inode", inode), visit(2, "joins_listed", joins_listed);
    visit(3, "own_ipv4_groups", own_ipv4_groups), visit(4, "own_ipv6_groups", own_ipv6_groups);
    visit(5, "port_chosen", port_chosen);
  }
};

// The rises of a network namespace's counters, for IPv4 and IPv6 together.
struct ReceiveCounters {
  static constexpr uint16_t kType = 135;
  static constexpr std::string_view kName = "receive_counters";

  Duration age = 0;
  int64_t delivered = 0;  // packets that IP handed to any protocol
  int64_t tcp_and_icmp = 0;
  int64_t no_socket = 0;  // of UDP, like the next two
  int64_t overflows = 0;
  int64_t bad_checksums = 0;
  int64_t reverse_path = 0;
  int64_t unassembled = 0;  // datagrams that wait for a fragment or were given up; it falls as they complete
  int64_t tc_drops = 0;     // at the ingress of the receiving netdevs

  void fields(FieldVisitor& visit) {
    visit(1, "age", age), visit(2, "delivered", delivered), visit(3, "tcp_and_icmp", tcp_and_icmp);
    visit(4, "no_socket", no_socket), visit(5, "overflows", overflows);
    visit(6, "bad_checksums", bad_checksums), visit(7, "reverse_path", reverse_path);
    visit(8, "unassembled", unassembled), visit(9, "tc_drops", tc_drops);
  }
};

// The recorded netdev, or a VLAN, bond or bridge above it.
struct ReceivingNetdev {
  static constexpr uint16_t kType = 136;
  static constexpr std::string_view kName = "receiving_netdev";

  std::string netdev;
  uint16_t vlan = 0;      // the tag that its packets have on the recorded netdev
  bool enslaved = false;  // a bond or bridge takes its packets before IP sees them
  uint8_t rp_filter = 0;  // in effect: the larger of its own and that of `all`
  uint32_t mtu = 0;
  std::string vrf;
  bool xdp = false;  // it has an XDP program

  void fields(FieldVisitor& visit) {
    visit(1, "netdev", netdev), visit(2, "vlan", vlan), visit(3, "enslaved", enslaved);
    visit(4, "rp_filter", rp_filter), visit(5, "mtu", mtu), visit(6, "vrf", vrf), visit(7, "xdp", xdp);
  }
};

// It ends a file's first listing of sockets and joins, and comes again when it changes.
struct ReceiveSettings {
  static constexpr uint16_t kType = 137;
  static constexpr std::string_view kName = "receive_settings";

  std::optional<uint32_t> igmp_max_memberships;
  std::optional<uint32_t> optmem_max;
  std::optional<std::string>
      firewall;  // netfilter's tables, joined by commas; absent if they cannot be listed

  void fields(FieldVisitor& visit) {
    visit(1, "igmp_max_memberships", igmp_max_memberships), visit(2, "optmem_max", optmem_max);
    visit(3, "firewall", firewall);
  }
};

// An entry of the main IPv4 routing table, which is recorded once rp_filter has refused something.
struct Route {
  static constexpr uint16_t kType = 138;
  static constexpr std::string_view kName = "route";

  Gid prefix;
  uint8_t length = 0;
  std::string netdev;

  void fields(FieldVisitor& visit) {
    visit(1, "prefix", prefix), visit(2, "length", length), visit(3, "netdev", netdev);
  }
};

// Multicast datagrams of one flow that the kernel freed as dropped, for one reason.
struct FlowDrops {
  static constexpr uint16_t kType = 139;
  static constexpr std::string_view kName = "flow_drops";

  std::string netdev;
  Gid source;
  Gid group;
  uint16_t source_port = 0;
  std::optional<uint16_t> port;  // absent for fragments other than the first
  std::string reason;            // the kernel's name, such as NETFILTER_DROP; empty before Linux 5.18
  std::string function;          // that freed them, where the reason does not tell
  uint64_t rise = 0;
  Duration age = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "netdev", netdev), visit(2, "source", source), visit(3, "group", group);
    visit(4, "source_port", source_port), visit(5, "port", port), visit(6, "reason", reason);
    visit(7, "function", function), visit(8, "rise", rise), visit(9, "age", age);
  }
};

}  // namespace mcscope::wire
