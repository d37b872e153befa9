// SPDX-License-Identifier: GPL-2.0 OR MIT
// What rdmavt asks of a driver.
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/utsname.h>

#include "softib.h"

static char* link = "eth0";
uint mtu_cap = IB_MTU_4096, width = IB_WIDTH_4X;
static uint max_groups = 1024, max_attach = 16;
module_param(link, charp, 0444);
module_param(mtu_cap, uint, 0644);
module_param(width, uint, 0644);
module_param(max_groups, uint, 0444);
module_param(max_attach, uint, 0444);

struct hca* hca;

static int query_port(struct rvt_dev_info* rdi, u32 port, struct ib_port_attr* a) {
  a->lid = hca->lid;
  a->lmc = hca->lmc;
  a->state = hca->state;
  a->phys_state = hca->state == IB_PORT_DOWN ? 2 : 5;
  a->gid_tbl_len = NGUIDS;
  a->active_width = width;
  a->active_speed = IB_SPEED_QDR;
  a->max_vl_num = 4;
  a->max_mtu = mtu_cap;
  a->active_mtu = hca->mtu;
  return 0;
}

static int get_guid(struct rvt_dev_info* rdi, struct rvt_ibport* port, int index, __be64* guid) {
  if (index >= NGUIDS) return -EINVAL;
  *guid = hca->guids[index];
  return 0;
}

static int modify_device(struct ib_device* device, int mask, struct ib_device_modify* change) {
  if (mask != IB_DEVICE_MODIFY_NODE_DESC) return -EOPNOTSUPP;
  memcpy(device->node_desc, change->node_desc, 64);
  return 0;
}

static struct pci_dev* get_pci(struct rvt_dev_info* rdi) { return to_pci_dev(rdi->ibdev.dev.parent); }
static void* qp_alloc(struct rvt_dev_info* rdi, struct rvt_qp* qp) { return NULL; }
static void qp_free(struct rvt_dev_info* rdi, struct rvt_qp* qp) {}
static void qp_nothing(struct rvt_qp* qp) {}
static void no_restart(struct rvt_qp* qp, u32 psn, int wait) {}
static unsigned int no_qps(struct rvt_dev_info* rdi) { return 0; }
static void caps_changed(struct rvt_dev_info* rdi, u32 port) {}
static int shut_down(struct rvt_dev_info* rdi, u32 port) { return 0; }
static int path_mtu(struct rvt_dev_info* rdi, struct rvt_qp* qp, struct ib_qp_attr* a) { return a->path_mtu; }
static u32 mtu_bytes(struct rvt_dev_info* rdi, struct rvt_qp* qp, u32 mtu) { return ib_mtu_enum_to_int(mtu); }
static int mtu_code(u32 bytes) { return bytes ? ib_mtu_int_to_enum(bytes) : hca->mtu; }
static void new_ah(struct ib_device* device, struct rdma_ah_attr* a, struct rvt_ah* ah) { ah->log_pmtu = 12; }

#define DATAGRAM \
  { sizeof(struct ib_send_wr), BIT(IB_QPT_SMI) | BIT(IB_QPT_GSI) | BIT(IB_QPT_UD) }
static const struct rvt_operation_params operations[RVT_OPERATION_MAX] = {
    [IB_WR_SEND] = DATAGRAM, [IB_WR_SEND_WITH_IMM] = DATAGRAM};
static const enum ib_wc_opcode completions[RVT_OPERATION_MAX] = {
    [IB_WR_SEND] = IB_WC_SEND, [IB_WR_SEND_WITH_IMM] = IB_WC_SEND};
static const struct attribute_group* no_groups[] = {NULL};

static const struct ib_device_ops ops = {
    .owner = THIS_MODULE,
    .driver_id = RDMA_DRIVER_QIB, /* So that libibverbs takes ipathverbs. */
    .port_groups = no_groups,
    .modify_device = modify_device,
    .process_mad = process_mad,
};

static int __init start(void) {
  struct net_device* net = dev_get_by_name(&init_net, link);
  struct rvt_dev_info* rdi;
  u64 guid;
  int error;

  if (!net || !net->dev.parent || !net->dev.parent->parent || !dev_is_pci(net->dev.parent->parent))
    return -ENODEV;
  rdi = rvt_alloc_device(sizeof(*hca), 1);
  if (!rdi) return -ENOMEM;
  hca = container_of(rdi, struct hca, rdi);
  hca->net = net;
  guid = 0x0200000000000000ull | net->dev_addr[5] << 8;
  hca->guids[0] = cpu_to_be64(guid + 1);
  hca->pkeys[0] = 0xffff;
  hca->state = IB_PORT_INIT;
  hca->mtu = mtu_cap;
  hca->vls = 4;
  skb_queue_head_init(&hca->outgoing);
  INIT_WORK(&hca->transmit, transmit);
  spin_lock_init(&hca->port.lock);
  hca->port.gid_prefix = cpu_to_be64(0xfe80ull << 48);
  hca->port.port_cap_flags = IB_PORT_SYS_IMAGE_GUID_SUP | IB_PORT_CLIENT_REG_SUP | IB_PORT_SL_MAP_SUP;

  rvt_set_ibdev_name(rdi, "%s%d", "softib", 0);
  snprintf(rdi->ibdev.node_desc, 64, "%.40s softib0", init_utsname()->nodename);
  rdi->ibdev.node_guid = cpu_to_be64(guid);
  rdi->ibdev.phys_port_cnt = 1;
  rdi->ibdev.dev.parent = net->dev.parent->parent;
  ib_set_device_ops(&rdi->ibdev, &ops);
  rdi->post_parms = operations;
  rdi->wc_opcode = completions;
  rdi->dparms = (struct rvt_driver_params){
      .props =
          {
              .sys_image_guid = cpu_to_be64(guid),
              .page_size_cap = PAGE_SIZE,
              .max_mr_size = ~0ull,
              .device_cap_flags = IB_DEVICE_BAD_PKEY_CNTR | IB_DEVICE_BAD_QKEY_CNTR |
                                  IB_DEVICE_SYS_IMAGE_GUID | IB_DEVICE_PORT_ACTIVE_EVENT,
              .max_pd = 4096,
              .max_ah = 65535,
              .max_qp = 16384,
              .max_qp_wr = 16383,
              .max_send_sge = 32,
              .max_recv_sge = 32,
              .max_cq = 16384,
              .max_cqe = 131071,
              .max_srq = 1024,
              .max_srq_wr = 16383,
              .max_srq_sge = 32,
              .max_pkeys = NPKEYS,
              .max_mcast_grp = max_groups,
              .max_mcast_qp_attach = max_attach,
              .max_total_mcast_qp_attach = max_groups * max_attach,
          },
      .lkey_table_size = 16,
      .qp_table_size = 256,
      .qpn_start = net->dev_addr[5] << 8,
      .qpn_inc = 1,
      .qpn_res_start = 0,
      .qpn_res_end = 1,
      .nports = 1,
      .npkeys = NPKEYS,
      .psn_mask = 0xffffff,
      .psn_shift = 8,
      .psn_modify_mask = 0xffffff,
      .core_cap_flags = RDMA_CORE_PORT_IBA_IB,
      .max_mad_size = IB_MGMT_MAD_SIZE,
  };
  rdi->driver_f = (struct rvt_driver_provided){
      .schedule_send = drain_locked,
      .schedule_send_no_lock = drain_unlocked,
      .do_send = drain,
      .get_pci_dev = get_pci,
      .qp_priv_alloc = qp_alloc,
      .qp_priv_free = qp_free,
      .notify_qp_reset = qp_nothing,
      .flush_qp_waiters = qp_nothing,
      .stop_send_queue = qp_nothing,
      .quiesce_qp = qp_nothing,
      .notify_error_qp = qp_nothing,
      .notify_restart_rc = no_restart,
      .free_all_qps = no_qps,
      .get_pmtu_from_attr = path_mtu,
      .mtu_from_qp = mtu_bytes,
      .mtu_to_path_mtu = mtu_code,
      .get_guid_be = get_guid,
      .query_port_state = query_port,
      .shut_down_port = shut_down,
      .cap_mask_chg = caps_changed,
      .notify_new_ah = new_ah,
  };
  rvt_init_port(rdi, &hca->port, 0, hca->pkeys);
  error = rvt_register_device(rdi);
  if (error) return error;
  open_link();
  return 0;
}
module_init(start);
MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("Lab-only software InfiniBand HCA");
