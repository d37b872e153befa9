// SPDX-License-Identifier: GPL-2.0 OR MIT
// The subnet management agent (SMA) and the performance management agent (PMA). `d` is an attribute's data.
#include "softib.h"

#define BAD_ATTR 0x000c
#define BAD_VALUE 0x001c
#define ANSWER (IB_MAD_RESULT_SUCCESS | IB_MAD_RESULT_REPLY)

static void get_port_info(u8* d) {
  struct rvt_ibport* port = &hca->port;

  memset(d, 0, 64);
  memcpy(d + 8, &port->gid_prefix, 8);
  put_unaligned_be16(hca->lid, d + 16);
  put_unaligned_be16(port->sm_lid, d + 18);
  put_unaligned_be32(port->port_cap_flags, d + 20);
  d[28] = 1;
  d[29] = d[30] = 3;
  d[31] = width;
  d[32] = 0x70 | hca->state;
  d[33] = (hca->state == IB_PORT_DOWN ? 2 : 5) << 4 | 2;
  d[34] = hca->lmc;
  d[35] = 0x47;
  d[36] = hca->mtu << 4 | port->sm_sl;
  d[37] = 0x40;
  d[38] = port->vl_high_limit;
  d[39] = d[40] = 8;
  d[41] = mtu_cap;
  d[43] = hca->vls << 4;
  put_unaligned_be16(port->pkey_violations, d + 46);
  put_unaligned_be16(port->qkey_violations, d + 48);
  d[50] = NGUIDS;
  d[51] = port->subnet_timeout;
  d[52] = 18;
}

static u16 set_port_info(u8* d) {
  u16 lid = get_unaligned_be16(d + 16), sm_lid = get_unaligned_be16(d + 18), status = 0;
  u8 state = d[32] & 15, mtu = d[36] >> 4, reregister = d[51] & 0x80;
  struct rvt_ibport* port = &hca->port;

  if (memcmp(&port->gid_prefix, d + 8, 8)) {
    memcpy(&port->gid_prefix, d + 8, 8);
    announce(IB_EVENT_GID_CHANGE);
  }
  if (lid != hca->lid || (d[34] & 7) != hca->lmc) {
    hca->lid = lid;
    hca->lmc = d[34] & 7;
    announce(IB_EVENT_LID_CHANGE);
  }
  if (sm_lid != port->sm_lid || (d[36] & 15) != port->sm_sl) {
    port->sm_lid = sm_lid;
    port->sm_sl = d[36] & 15;
    announce(IB_EVENT_SM_CHANGE);
  }
  if (mtu >= IB_MTU_256 && mtu <= mtu_cap) hca->mtu = mtu;
  if (d[43] >> 4) hca->vls = d[43] >> 4;
  port->vl_high_limit = d[38];
  port->subnet_timeout = d[51] & 31;
  if (state == IB_PORT_DOWN)
    set_state(IB_PORT_INIT);
  else if (state >= IB_PORT_ARMED && state <= IB_PORT_ACTIVE && state == hca->state + 1)
    set_state(state);
  else if (state && state != hca->state)
    status = BAD_VALUE;
  if (reregister) announce(IB_EVENT_CLIENT_REREGISTER);
  get_port_info(d);
  d[51] |= reregister;
  return status;
}

static u16 plain_table(u8* d, bool set, void* table, size_t size) {
  if (set) memcpy(table, d, size);
  memcpy(d, table, size);
  return 0;
}

static u16 sma(u16 attribute, u32 modifier, bool set, u8* d) {
  bool changed = false;
  int i;

  switch (attribute) {
    case 0x10:  // NodeDescription
      memcpy(d, hca->rdi.ibdev.node_desc, 64);
      return 0;
    case 0x11:  // NodeInfo
      d[0] = d[1] = d[2] = d[3] = d[36] = 1;
      memcpy(d + 4, &hca->rdi.ibdev.node_guid, 8);
      memcpy(d + 12, &hca->rdi.ibdev.node_guid, 8);
      memcpy(d + 20, &hca->guids[0], 8);
      put_unaligned_be16(NPKEYS, d + 28);
      return 0;
    case 0x14:  // GUIDInfo
      if (modifier) return BAD_VALUE;
      if (set) {
        memcpy(hca->guids + 1, d + 8, 56);
        announce(IB_EVENT_GID_CHANGE);
      }
      return plain_table(d, false, hca->guids, 64);
    case 0x15:  // PortInfo
      if ((modifier & 0xff) > 1) return BAD_VALUE;
      if (set) return set_port_info(d);
      get_port_info(d);
      return 0;
    case 0x16:  // P_KeyTable
      if (modifier & 0xffff) return BAD_VALUE;
      for (i = 0; i < NPKEYS; i++) {
        if (set && hca->pkeys[i] != get_unaligned_be16(d + 2 * i)) {
          hca->pkeys[i] = get_unaligned_be16(d + 2 * i);
          changed = true;
        }
        put_unaligned_be16(hca->pkeys[i], d + 2 * i);
      }
      if (changed) announce(IB_EVENT_PKEY_CHANGE);
      return 0;
    case 0x17:  // SLtoVLMappingTable
      return plain_table(d, set, hca->sl2vl, 8);
    case 0x18:  // VLArbitrationTable
      return plain_table(d, set, hca->arbitration[((modifier >> 16) - 1) & 3], 64);
  }
  return BAD_ATTR;
}

static u16 pma(u16 attribute, u8* d) {
  struct counts *tx = &hca->tx, *rx = &hca->rx;
  u64 wide[] = {tx->words,
                rx->words,
                tx->unicast + tx->multicast,
                rx->unicast + rx->multicast,
                tx->unicast,
                rx->unicast,
                tx->multicast,
                rx->multicast};
  int i;

  memset(d + 4, 0, 188);
  switch (attribute) {
    case 0x01:  // ClassPortInfo
      d[0] = d[1] = 1;
      put_unaligned_be16(0x1200, d + 2); /* Extended counters and PortXmitWait. */
      d[7] = 18;
      return 0;
    case 0x12:  // PortCounters
      put_unaligned_be16(hca->rcv_errors, d + 8);
      put_unaligned_be16(hca->xmit_discards, d + 14);
      for (i = 0; i < 4; i++) put_unaligned_be32(min_t(u64, wide[i], U32_MAX), d + 24 + 4 * i);
      return 0;
    case 0x1d:  // PortCountersExtended
      for (i = 0; i < 8; i++) put_unaligned_be64(wide[i], d + 8 + 8 * i);
      return 0;
  }
  return BAD_ATTR;
}

int process_mad(struct ib_device* device, int flags, u32 port, const struct ib_wc* wc,
                const struct ib_grh* grh, const struct ib_mad* in, struct ib_mad* out, size_t* size,
                u16* pkey_index) {
  const struct ib_mad_hdr* head = &in->mad_hdr;
  bool directed = head->mgmt_class == 0x81, subnet = directed || head->mgmt_class == 1;
  bool set = head->method == IB_MGMT_METHOD_SET;
  u16 attribute = be16_to_cpu(head->attr_id), status;
  u8* d = (u8*)out + 64;

  if ((!subnet && head->mgmt_class != IB_MGMT_CLASS_PERF_MGMT) ||
      (!set && head->method != IB_MGMT_METHOD_GET))
    return IB_MAD_RESULT_SUCCESS;
  if (subnet && attribute == 0x20 && (hca->port.port_cap_flags & IB_PORT_SM)) return IB_MAD_RESULT_SUCCESS;
  *out = *in;
  if (subnet && !set) memset(d, 0, 64);
  status = subnet ? sma(attribute, be32_to_cpu(head->attr_mod), set, d) : pma(attribute, d);
  out->mad_hdr.method = IB_MGMT_METHOD_GET_RESP;
  out->mad_hdr.status = cpu_to_be16(status | (directed ? 0x8000 : 0));
  return ANSWER;
}
