// SPDX-License-Identifier: GPL-2.0 OR MIT
// The cable is an Ethernet device. Each frame has type 0x88b5, a 16-bit length, and a packet from its LRH to
// its VCRC. With the lengths 0 and 1 the switch says that the link is down, or up.
#include <linux/crc32.h>

#include "softib.h"

#define LINK_TYPE 0x88b5
#define LRH 8
#define GRH 40
#define BTH_DETH 20

static bool is_multicast(u16 lid) { return lid >= 0xc000 && lid != 0xffff; }
static bool is_mine(u16 lid) { return hca->lid && lid >> hca->lmc == hca->lid >> hca->lmc; }

static void count(struct counts* c, const u8* p) {
  c->words += get_unaligned_be16(p + 4) & 0x7ff;
  if (is_multicast(get_unaligned_be16(p + 2)))
    c->multicast++;
  else
    c->unicast++;
}

/* The ICRC of the size bytes from the LRH on, with the variant fields read as ones. */
static u32 icrc(const u8* p, u32 size) {
  u32 bth = (p[1] & 3) == 3 ? LRH + GRH : LRH;
  u8 head[LRH + GRH + 12];

  memcpy(head, p, bth + 12);
  memset(head, 0xff, LRH);
  if (bth > LRH) {
    head[LRH] |= 0x0f;
    memset(head + LRH + 1, 0xff, 3);
    head[LRH + 7] = 0xff;
  }
  head[bth + 4] = 0xff;
  return ~crc32_le(crc32_le(~0u, head, bth + 12), p + bth + 12, size - bth - 12);
}

struct packet {
  u8 *lrh, *grh, *bth, *data;
  u32 size;
  bool immediate;
};

static bool pkeys_match(u16 a, u16 b) { return (a & 0x7fff) && !((a ^ b) & 0x7fff) && ((a | b) & 0x8000); }

static void deliver(struct rvt_qp* qp, const struct packet* k) {
  u16 pkey = get_unaligned_be16(k->bth + 2), dlid = get_unaligned_be16(k->lrh + 2);
  struct ib_wc wc = {.qp = &qp->ibqp, .opcode = IB_WC_RECV, .port_num = 1, .byte_len = GRH + k->size};
  u32 qpn = qp->ibqp.qp_num;
  unsigned long flags;
  int got;

  spin_lock_irqsave(&qp->r_lock, flags);
  if (qp->allowed_ops != IB_OPCODE_UD || !(ib_rvt_state_ops[qp->state] & RVT_PROCESS_RECV_OK)) goto out;
  if ((qpn == 0) != (k->lrh[0] >> 4 == 15) || (qpn < 2 && k->size != 256)) goto out;
  if (qpn == 1)
    while (wc.pkey_index < NPKEYS - 1 && !pkeys_match(pkey, hca->pkeys[wc.pkey_index])) wc.pkey_index++;
  else if (qpn)
    wc.pkey_index = qp->s_pkey_index;
  if (qpn && !pkeys_match(pkey, hca->pkeys[wc.pkey_index])) {
    hca->port.pkey_violations++;
    goto out;
  }
  if (qpn && get_unaligned_be32(k->bth + 12) != qp->qkey) {
    hca->port.qkey_violations++;
    goto out;
  }
  got = rvt_get_rwqe(qp, false);
  if (got < 0) rvt_rc_error(qp, IB_WC_LOC_QP_OP_ERR);
  if (got <= 0) goto out;
  if (wc.byte_len > qp->r_len) { /* As Mellanox adapters do; qib would drop it in silence. */
    rvt_rc_error(qp, IB_WC_LOC_LEN_ERR);
    goto out;
  }
  if (k->grh) {
    rvt_copy_sge(qp, &qp->r_sge, k->grh, GRH, true, false);
    wc.wc_flags |= IB_WC_GRH;
  } else {
    rvt_skip_sge(&qp->r_sge, GRH, true);
  }
  rvt_copy_sge(qp, &qp->r_sge, k->data, k->size, true, false);
  rvt_put_ss(&qp->r_sge);
  clear_bit(RVT_R_WRID_VALID, &qp->r_aflags);
  if (k->immediate) {
    memcpy(&wc.ex.imm_data, k->bth + BTH_DETH, 4);
    wc.wc_flags |= IB_WC_WITH_IMM;
  }
  wc.wr_id = qp->r_wr_id;
  wc.src_qp = get_unaligned_be32(k->bth + 16) & 0xffffff;
  wc.slid = get_unaligned_be16(k->lrh + 6);
  wc.sl = k->lrh[1] >> 4;
  wc.dlid_path_bits = dlid < 0xc000 ? dlid & ((1 << hca->lmc) - 1) : 0;
  rvt_recv_cq(qp, &wc, k->bth[1] & 0x80);
out:
  spin_unlock_irqrestore(&qp->r_lock, flags);
}

static void receive(u8* p, u32 size) {
  struct packet k = {.lrh = p, .grh = (p[1] & 3) == 3 ? p + LRH : NULL};
  u32 end = (get_unaligned_be16(p + 4) & 0x7ff) * 4, head = LRH + (k.grh ? GRH : 0), qpn, pad;
  u16 dlid = get_unaligned_be16(p + 2);

  if (end > size || end < head + BTH_DETH + 4 || icrc(p, end - 4) != get_unaligned_le32(p + end - 4)) {
    hca->rcv_errors++;
    return;
  }
  k.bth = p + head;
  k.immediate = k.bth[0] == IB_OPCODE_UD_SEND_ONLY_WITH_IMMEDIATE;
  head += BTH_DETH + 4 * k.immediate;
  pad = k.bth[1] >> 4 & 3;
  if ((!k.immediate && k.bth[0] != IB_OPCODE_UD_SEND_ONLY) || end < head + pad + 4) return;
  k.data = p + head;
  k.size = end - 4 - pad - head;
  qpn = get_unaligned_be32(k.bth + 4) & 0xffffff;
  if (qpn && hca->state < IB_PORT_ARMED) return;
  rcu_read_lock();
  if (is_multicast(dlid) && k.grh && qpn == 0xffffff) {
    struct rvt_mcast_qp* member;
    struct rvt_mcast* group;
    union ib_gid mgid;

    memcpy(&mgid, k.grh + 24, 16);
    group = rvt_mcast_find(&hca->port, &mgid, dlid);
    if (group) {
      list_for_each_entry_rcu(member, &group->qp_list, list) deliver(member->qp, &k);
      if (atomic_dec_return(&group->refcount) <= 1) wake_up(&group->wait);
    }
  } else if (is_mine(dlid) || (dlid == 0xffff && !qpn)) {
    struct rvt_qp* qp = rvt_lookup_qpn(&hca->rdi, &hca->port, qpn);

    if (qp) deliver(qp, &k);
  }
  rcu_read_unlock();
}

static int from_link(struct sk_buff* skb, struct net_device* net, struct packet_type* type,
                     struct net_device* first) {
  skb = skb_share_check(skb, GFP_ATOMIC);
  if (skb && !skb_linearize(skb) && skb->len >= 2) {
    u32 size = get_unaligned_be16(skb->data);

    if (size == 0) {
      set_state(IB_PORT_DOWN);
    } else if (size == 1) {
      if (hca->state == IB_PORT_DOWN) set_state(IB_PORT_INIT);
    } else if (size >= LRH && size <= skb->len - 2) {
      count(&hca->rx, skb->data + 2);
      receive(skb->data + 2, size);
    }
  }
  consume_skb(skb);
  return 0;
}

static struct packet_type link_type = {.type = cpu_to_be16(LINK_TYPE), .func = from_link};

void open_link(void) {
  link_type.dev = hca->net;
  dev_add_pack(&link_type);
}

void transmit(struct work_struct* work) {
  struct sk_buff* skb;

  while ((skb = skb_dequeue(&hca->outgoing))) {
    u8* p = skb->data + ETH_HLEN + 2;
    u16 dlid = get_unaligned_be16(p + 2);

    if (is_mine(dlid) || is_multicast(dlid)) {
      local_bh_disable();
      receive(p, skb->len - ETH_HLEN - 2);
      local_bh_enable();
    }
    if (is_mine(dlid)) {
      consume_skb(skb);
    } else if (hca->state < (p[0] >> 4 == 15 ? IB_PORT_INIT : IB_PORT_ACTIVE)) {
      hca->xmit_discards++;
      consume_skb(skb);
    } else {
      count(&hca->tx, p);
      if (dev_queue_xmit(skb)) hca->xmit_discards++;
    }
  }
}

static enum ib_wc_status build(struct rvt_qp* qp, struct rvt_swqe* wqe) {
  struct rdma_ah_attr* ah = rvt_get_swqe_ah_attr(wqe);
  bool global = rdma_ah_get_ah_flags(ah) & IB_AH_GRH, immediate = wqe->wr.opcode == IB_WR_SEND_WITH_IMM;
  u32 pad = -wqe->length & 3, left = wqe->length, qkey = rvt_get_swqe_remote_qkey(wqe), qpn = qp->ibqp.qp_num;
  u32 transport = BTH_DETH + 4 * immediate + wqe->length + pad + 4, end = LRH + GRH * global + transport;
  struct rvt_sge_state from = {.sg_list = wqe->sg_list + 1, .num_sge = wqe->wr.num_sge};
  u16 dlid = rdma_ah_get_dlid(ah);
  u8 sl = rdma_ah_get_sl(ah), *p, *at;
  struct sk_buff* skb;

  if (wqe->length > ib_mtu_enum_to_int(hca->mtu)) return IB_WC_LOC_LEN_ERR;
  skb = netdev_alloc_skb(hca->net, ETH_HLEN + 2 + end + 2);
  if (!skb) return IB_WC_GENERAL_ERR;
  p = skb_put_zero(skb, ETH_HLEN + 2 + end + 2);
  eth_broadcast_addr(p);
  put_unaligned_be16(LINK_TYPE, p + 12);
  put_unaligned_be16(end + 2, p + 14);
  skb_reset_mac_header(skb);
  skb_set_network_header(skb, ETH_HLEN);
  skb->protocol = htons(LINK_TYPE);
  p += ETH_HLEN + 2;

  p[0] = (qpn ? hca->sl2vl[sl / 2] >> (sl & 1 ? 0 : 4) : 15) << 4;
  p[1] = sl << 4 | (global ? 3 : 2);
  put_unaligned_be16(dlid, p + 2);
  put_unaligned_be16(end / 4, p + 4);
  put_unaligned_be16(
      hca->lid && dlid != 0xffff ? hca->lid | (rdma_ah_get_path_bits(ah) & ((1 << hca->lmc) - 1)) : 0xffff,
      p + 6);
  at = p + LRH;
  if (global) {
    const struct ib_global_route* route = rdma_ah_read_grh(ah);

    put_unaligned_be32(6 << 28 | route->traffic_class << 20 | (route->flow_label & 0xfffff), at);
    put_unaligned_be16(transport, at + 4);
    at[6] = 0x1b;
    at[7] = route->hop_limit;
    memcpy(at + 8, &hca->port.gid_prefix, 8);
    memcpy(at + 16, &hca->guids[route->sgid_index % NGUIDS], 8);
    memcpy(at + 24, &route->dgid, 16);
    at += GRH;
  }
  at[0] = immediate ? IB_OPCODE_UD_SEND_ONLY_WITH_IMMEDIATE : IB_OPCODE_UD_SEND_ONLY;
  at[1] = (wqe->wr.send_flags & IB_SEND_SOLICITED ? 0x80 : 0) | pad << 4;
  put_unaligned_be16(
      qpn ? hca->pkeys[(qpn == 1 ? rvt_get_swqe_pkey_index(wqe) : qp->s_pkey_index) % NPKEYS] : 0xffff,
      at + 2);
  put_unaligned_be32((is_multicast(dlid) ? ~0 : rvt_get_swqe_remote_qpn(wqe)) & 0xffffff, at + 4);
  put_unaligned_be32(wqe->psn & 0xffffff, at + 8);
  put_unaligned_be32(qkey >> 31 ? qp->qkey : qkey, at + 12);
  put_unaligned_be32(qpn, at + 16);
  at += BTH_DETH;
  if (immediate) {
    memcpy(at, &wqe->wr.ex.imm_data, 4);
    at += 4;
  }
  if (left) from.sge = wqe->sg_list[0];
  while (left) {
    u32 part = rvt_get_sge_length(&from.sge, left);

    memcpy(at, from.sge.vaddr, part);
    rvt_update_sge(&from, part, false);
    at += part;
    left -= part;
  }
  put_unaligned_le32(icrc(p, end - 4), p + end - 4);
  skb_queue_tail(&hca->outgoing, skb);
  queue_work(system_highpri_wq, &hca->transmit);
  return IB_WC_SUCCESS;
}

/* Every send is copied and completed at once, so no QP ever has work in flight. */
bool drain_locked(struct rvt_qp* qp) {
  while (qp->s_last != READ_ONCE(qp->s_head) && (ib_rvt_state_ops[qp->state] & RVT_PROCESS_OR_FLUSH_SEND)) {
    struct rvt_swqe* wqe = rvt_get_swqe_ptr(qp, qp->s_last);

    smp_rmb();
    rvt_send_complete(qp, wqe,
                      ib_rvt_state_ops[qp->state] & RVT_FLUSH_SEND ? IB_WC_WR_FLUSH_ERR : build(qp, wqe));
  }
  return true;
}

void drain(struct rvt_qp* qp) {
  unsigned long flags;

  spin_lock_irqsave(&qp->s_lock, flags);
  drain_locked(qp);
  spin_unlock_irqrestore(&qp->s_lock, flags);
}

bool drain_unlocked(struct rvt_qp* qp) {
  drain(qp);
  return true;
}
