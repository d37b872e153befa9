// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The members of the RDMA modules' structures that the probes read. CO-RE cannot find them: libbpf prefers
// the kernel's own types, and a vendor's modules have other structures of the same names.
#pragma once

#include <linux/types.h>

// Our name, the prefix of the programs that read it (empty for all), the module, the structure and the
// member.
#define KERNEL_MEMBERS(MEMBER)                                                                 \
  MEMBER(DEVICE_NAME, "", ib_core, ib_device, name)                                            \
  MEMBER(QP_DEVICE, "", ib_core, ib_qp, device)                                                \
  MEMBER(QP_PORT, "", ib_core, ib_qp, port)                                                    \
  MEMBER(QP_NUMBER, "", ib_core, ib_qp, qp_num)                                                \
  MEMBER(QP_TYPE, "port_", ib_core, ib_qp, qp_type)                                            \
  MEMBER(QP_RESOURCE, "port_", ib_core, ib_qp, res)                                            \
  MEMBER(RESOURCE_TYPE, "port_", ib_core, rdma_restrack_entry, type)                           \
  MEMBER(PORT_MTU, "port_", ib_core, ib_port_attr, active_mtu)                                 \
  MEMBER(PORT_QKEY_VIOLATIONS, "port_", ib_core, ib_port_attr, qkey_viol_cntr)                 \
  MEMBER(PORT_PKEY_VIOLATIONS, "port_", ib_core, ib_port_attr, bad_pkey_cntr)                  \
  MEMBER(DEVICE_MAX_GROUPS, "port_", ib_core, ib_device, attrs.max_mcast_grp)                  \
  MEMBER(DEVICE_MAX_GROUP_QPS, "port_", ib_core, ib_device, attrs.max_mcast_qp_attach)         \
  MEMBER(DEVICE_MAX_ATTACHMENTS, "port_", ib_core, ib_device, attrs.max_total_mcast_qp_attach) \
  MEMBER(QP_OWNER, "list_", ib_core, ib_qp, uobject)                                           \
  MEMBER(QP_QKEY, "list_", ib_core, ib_qp_attr, qkey)                                          \
  MEMBER(QP_PKEY_INDEX, "list_", ib_core, ib_qp_attr, pkey_index)                              \
  MEMBER(OWNER_GROUPS, "list_", ib_uverbs, ib_uqp_object, mcast_list)                          \
  MEMBER(GROUP_LINK, "list_", ib_uverbs, ib_uverbs_mcast_entry, list)                          \
  MEMBER(GROUP_MGID, "list_", ib_uverbs, ib_uverbs_mcast_entry, gid)                           \
  MEMBER(GROUP_MLID, "list_", ib_uverbs, ib_uverbs_mcast_entry, lid)                           \
  MEMBER(ID_DEVICE, "cm_", rdma_cm, rdma_cm_id, device)                                        \
  MEMBER(ID_PORT, "cm_", rdma_cm, rdma_cm_id, port_num)                                        \
  MEMBER(ID_SOURCE, "cm_", rdma_cm, rdma_cm_id, route.addr.src_addr)                           \
  MEMBER(PRIVATE_ID, "cm_", rdma_cm, rdma_id_private, id)                                      \
  MEMBER(PRIVATE_ID_NUMBER, "cm_", rdma_cm, rdma_id_private, res.id)                           \
  MEMBER(MEMBERSHIP_GROUP, "cm_", rdma_cm, cma_multicast, addr)                                \
  MEMBER(QUEUE_PORT, "mad_", ib_core, ib_mad_qp_info, port_priv)                               \
  MEMBER(QUEUE_QP, "mad_", ib_core, ib_mad_qp_info, qp)                                        \
  MEMBER(MAD_PORT_DEVICE, "mad_", ib_core, ib_mad_port_private, device)                        \
  MEMBER(MAD_PORT_NUMBER, "mad_", ib_core, ib_mad_port_private, port_num)                      \
  MEMBER(COMPLETION_QPN, "mad_", ib_core, ib_wc, src_qp)                                       \
  MEMBER(COMPLETION_LID, "mad_", ib_core, ib_wc, slid)                                         \
  MEMBER(COMPLETION_PKEY_INDEX, "mad_", ib_core, ib_wc, pkey_index)                            \
  MEMBER(COMPLETION_SL, "mad_", ib_core, ib_wc, sl)                                            \
  MEMBER(SEND_QPN, "mad_", ib_core, ib_mad_send_wr_private, send_wr.remote_qpn)                \
  MEMBER(SEND_PKEY_INDEX, "mad_", ib_core, ib_mad_send_wr_private, send_wr.pkey_index)         \
  MEMBER(SEND_MAD, "mad_", ib_core, ib_mad_send_wr_private, send_buf.mad)                      \
  MEMBER(SEND_SEGMENTS, "mad_", ib_core, ib_mad_send_wr_private, send_buf.seg_count)           \
  MEMBER(SEND_HEADER_SIZE, "mad_", ib_core, ib_mad_send_wr_private, send_buf.hdr_len)          \
  MEMBER(SEND_SEGMENT, "mad_", ib_core, ib_mad_send_wr_private, cur_seg)                       \
  MEMBER(SEGMENT_DATA, "mad_", ib_core, ib_rmpp_segment, data)

#define MEMBER_NAME(name, ...) name,
enum kernel_member { KERNEL_MEMBERS(MEMBER_NAME) MEMBER_COUNT };
#undef MEMBER_NAME

// In bytes.
struct member_place {
  __u32 offset;
  __u32 size;
};
