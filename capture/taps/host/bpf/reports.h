// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the probes hand to the agent.
#pragma once

#include <linux/types.h>

enum probe_kind {
  PROBE_ATTACH,
  PROBE_DETACH,
  PROBE_JOIN,
  PROBE_LEAVE,
  PROBE_MAD_SENT,
  PROBE_MAD_RECEIVED,
  PROBE_ATTACHMENT,
  PROBE_CHANGE,
  PROBE_NEW_QP,
  PROBE_PORT,
  PROBE_PROOF
};
enum { PROBE_MAD_SIZE = 256, PROBE_SOCKADDR_SIZE = 24, PROBE_GROUPS_PER_QP = 1024 };

struct probe_header {
  __u64 time;  // CLOCK_MONOTONIC
  __u32 kind;
  __u32 port;
  char device[64];
};

// An attach, detach, join or leave.
struct probe_call {
  struct probe_header header;
  __u32 pid;
  __s32 result;
  char process[16];
  __u32 number;  // the QPN, or the rdma_cm ID
  __u16 mlid;
  __u16 join_state;
  __u8 group[PROBE_SOCKADDR_SIZE];  // an MGID for a QP, else the start of a sockaddr
  __u8 source[PROBE_SOCKADDR_SIZE];
};

// A QP was made, or its groups are about to change.
struct probe_qp {
  struct probe_header header;
  __u64 qpn;
};

// The answer to a query of a port, with its device's limits.
struct probe_port {
  struct probe_header header;
  __u32 mtu;  // enum ib_mtu
  __u32 qkey_violations;
  __u32 pkey_violations;
  __u32 max_mcast_grp;
  __u32 max_mcast_qp_attach;
  __u32 max_total_mcast_qp_attach;
};

// One of the groups that a program's QP is attached to.
struct probe_attachment {
  struct probe_header header;
  __u32 qpn;
  __u32 qkey;
  __u16 pkey_index;
  __u16 mlid;
  __u8 mgid[16];
};

struct probe_mad {
  struct probe_header header;
  __u32 local_qpn;
  __u32 remote_qpn;
  __u16 remote_lid;
  __u16 pkey_index;
  __u32 sl;
  __u8 mad[PROBE_MAD_SIZE];
};
