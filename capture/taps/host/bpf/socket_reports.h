// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the socket probes hand to the agent. IPv4 addresses are mapped into IPv6.
#pragma once

#include <linux/types.h>

struct drop_flow {
  __u32 source[4];
  __u32 group[4];
  __u64 function;
  __u32 ifindex;
  __u16 source_port;  // in network order
  __u16 port;
  __u32 reason;
  __u32 later_fragment;
};

// Its key is a 64-bit hash of the flow, which costs half as much as the kernel's hash of the whole.
struct drop_count {
  struct drop_flow flow;
  __u64 datagrams;
  __u64 last_id;  // so that the later fragments of one datagram count once
};

// The places in the array `drop_state`.
enum { DROP_NAMESPACE, DROP_UNCOUNTED, DROP_STATES };

enum { JOIN_MOST = 128, JOIN_MOST_SOURCES = 16 };
enum { SOCKET_OWN_IPV4 = 1, SOCKET_OWN_IPV6 = 2, SOCKET_PORT_CHOSEN = 4, SOCKET_CUT = 8 };

// Each of a socket's joins, followed by its sources of 4 or 16 bytes; then one with no family for the socket.
struct join_report {
  __u64 inode;
  __u32 group[4];
  __u32 ifindex;
  __u8 family;  // 4 or 6
  __u8 only_sources;
  __u8 sources;
  __u8 flags;
};
