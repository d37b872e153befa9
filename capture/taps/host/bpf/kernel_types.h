// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The members of the kernel's structures that the probes read. libbpf finds their true offsets and sizes in
// the running kernel's BTF, by name.
#pragma once

#include <linux/types.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ib_device {
  char name[64];
};

struct list_head {
  struct list_head* next;
};

struct ib_uqp_object {
  struct list_head mcast_list;
};

// It begins with its list_head.
struct ib_uverbs_mcast_entry {
  union ib_gid {
    __u8 raw[16];
  } gid;
  __u16 lid;
};

struct ib_qp_attr {
  __u32 qkey;
  __u16 pkey_index;
};

struct ib_qp {
  struct ib_device* device;
  struct ib_uqp_object* uobject;
  __u32 qp_num;
  __u32 port;
};

struct __kernel_sockaddr_storage {
  unsigned short ss_family;
};

struct rdma_addr {
  struct __kernel_sockaddr_storage src_addr;
};

struct rdma_route {
  struct rdma_addr addr;
};

struct rdma_cm_id {
  struct ib_device* device;
  struct rdma_route route;
  __u32 port_num;
};

struct rdma_restrack_entry {
  __u32 id;
};

// It begins with its rdma_cm_id.
struct rdma_id_private {
  struct rdma_restrack_entry res;
};

struct cma_multicast {
  struct __kernel_sockaddr_storage addr;
};

struct ib_wc {
  __u32 src_qp;
  __u32 slid;
  __u16 pkey_index;
  __u8 sl;
};

struct ib_mad_port_private {
  struct ib_device* device;
  int port_num;
};

struct ib_mad_qp_info {
  struct ib_mad_port_private* port_priv;
  struct ib_qp* qp;
};

struct ib_mad_send_buf {
  void* mad;
  int hdr_len;
  int seg_count;
};

struct ib_ud_wr {
  __u32 remote_qpn;
  __u16 pkey_index;
};

struct ib_rmpp_segment {
  __u8 data[0];
};

struct ib_mad_send_wr_private {
  struct ib_mad_send_buf send_buf;
  struct ib_ud_wr send_wr;
  struct ib_rmpp_segment* cur_seg;
};

#pragma clang attribute pop
