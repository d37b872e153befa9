// SPDX-License-Identifier: GPL-2.0 OR MIT
// An InfiniBand adapter for the lab, on top of rdmavt: one port, with SMI, GSI and UD QPs.
// Load it only in a throw-away guest: it cannot be unloaded, and it checks no M_Key.
#pragma once

#if __has_include(<linux/unaligned.h>)
#include <linux/unaligned.h>
#else
#include <asm/unaligned.h>
#endif
#include <linux/etherdevice.h>
#include <rdma/ib_smi.h>
#include <rdma/rdma_vt.h>
#include <rdma/rdmavt_qp.h>

#define NPKEYS 32
#define NGUIDS 8

struct counts {
  u64 words, unicast, multicast;
};

struct hca {
  struct rvt_dev_info rdi;
  struct rvt_ibport port;
  struct net_device* net;
  struct sk_buff_head outgoing;
  struct work_struct transmit;
  u16 pkeys[NPKEYS];
  __be64 guids[NGUIDS];
  u16 lid;
  u8 lmc, state, mtu, vls, sl2vl[8], arbitration[4][64];
  struct counts tx, rx;
  u16 rcv_errors, xmit_discards;
};

extern struct hca* hca;
extern uint mtu_cap, width;

static inline void announce(enum ib_event_type type) {
  struct ib_event event = {.device = &hca->rdi.ibdev, .event = type, .element.port_num = 1};

  ib_dispatch_event(&event);
}

static inline void set_state(u8 state) {
  u8 old = hca->state;

  hca->state = state;
  if (state != old && (state == IB_PORT_ACTIVE || old == IB_PORT_ACTIVE))
    announce(state == IB_PORT_ACTIVE ? IB_EVENT_PORT_ACTIVE : IB_EVENT_PORT_ERR);
}

// link.c
void open_link(void);
void transmit(struct work_struct* work);
bool drain_locked(struct rvt_qp* qp);
bool drain_unlocked(struct rvt_qp* qp);
void drain(struct rvt_qp* qp);

// agents.c
int process_mad(struct ib_device* device, int flags, u32 port, const struct ib_wc* wc,
                const struct ib_grh* grh, const struct ib_mad* in, struct ib_mad* out, size_t* size,
                u16* pkey_index);
