// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's side of the attach, cm-join and kernel-mad taps, and of the list of attachments. Each loads
// only the programs with its prefix. They only read.

// clang-format off
#include <linux/bpf.h>
#include <linux/ptrace.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>
// clang-format on

#include "kernel_types.h"
#include "reports.h"

char probes_license[] SEC("license") = "Dual MIT/GPL";

// For members whose width differs between kernels.
#define READ_NUMBER(object, member) BPF_CORE_READ_BITFIELD_PROBED(object, member)

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1 << 22);
} reports SEC(".maps");

// How many reports found no room.
struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, __u64);
} lost SEC(".maps");

// Calls that have not yet returned, by thread.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1024);
  __type(key, __u64);
  __type(value, struct probe_call);
} running SEC(".maps");

static __always_inline int count_lost(void) {
  __u32 first = 0;
  __u64* count = bpf_map_lookup_elem(&lost, &first);
  if (count) __sync_fetch_and_add(count, 1);
  return 0;
}

static __always_inline void fill_header(struct probe_header* header, enum probe_kind kind,
                                        struct ib_device* device, __u32 port) {
  header->time = bpf_ktime_get_ns();
  header->kind = kind;
  header->port = port;
  bpf_core_read(header->device, sizeof header->device, &device->name);
}

static __always_inline void fill_caller(struct probe_call* call) {
  call->pid = bpf_get_current_pid_tgid() >> 32;
  bpf_get_current_comm(call->process, sizeof call->process);
}

static __always_inline int report(struct probe_call* call) {
  return bpf_ringbuf_output(&reports, call, sizeof *call, 0) == 0 ? 0 : count_lost();
}

static __always_inline int await_result(struct probe_call* call) {
  __u64 thread = bpf_get_current_pid_tgid();
  return bpf_map_update_elem(&running, &thread, call, BPF_ANY) == 0 ? 0 : count_lost();
}

static __always_inline int report_result(int result) {
  __u64 thread = bpf_get_current_pid_tgid();
  struct probe_call* call = bpf_map_lookup_elem(&running, &thread);
  if (!call) return 0;
  call->header.time = bpf_ktime_get_ns();
  call->result = result;
  report(call);
  bpf_map_delete_elem(&running, &thread);
  return 0;
}

static __always_inline int begin_qp_call(enum probe_kind kind, struct ib_qp* qp, const void* mgid,
                                         __u16 mlid) {
  struct probe_call call = {.number = BPF_CORE_READ(qp, qp_num), .mlid = mlid};
  fill_header(&call.header, kind, BPF_CORE_READ(qp, device), READ_NUMBER(qp, port));
  fill_caller(&call);
  bpf_probe_read_kernel(call.group, 16, mgid);
  return await_result(&call);
}

SEC("kretprobe/ib_attach_mcast")
int BPF_KRETPROBE(qp_attached, int result) { return report_result(result); }

SEC("kretprobe/ib_detach_mcast")
int BPF_KRETPROBE(qp_detached, int result) { return report_result(result); }

SEC("kprobe/ib_attach_mcast")
int BPF_KPROBE(qp_attach, struct ib_qp* qp, const void* mgid, __u16 mlid) {
  return begin_qp_call(PROBE_ATTACH, qp, mgid, mlid);
}

SEC("kprobe/ib_detach_mcast")
int BPF_KPROBE(qp_detach, struct ib_qp* qp, const void* mgid, __u16 mlid) {
  return begin_qp_call(PROBE_DETACH, qp, mgid, mlid);
}

// No call of the kernel lists a QP's groups. But RDMA netlink queries each QP that it dumps, and here that
// query also reports the groups.
struct query {
  struct ib_qp* qp;
  struct ib_qp_attr* attributes;
};

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1024);
  __type(key, __u64);
  __type(value, struct query);
} queries SEC(".maps");

SEC("kretprobe/ib_query_qp")
int BPF_KRETPROBE(list_queried, int result) {
  __u64 thread = bpf_get_current_pid_tgid();
  struct query* query = bpf_map_lookup_elem(&queries, &thread);
  if (!query) return 0;
  struct ib_qp* qp = query->qp;
  struct ib_qp_attr* attributes = query->attributes;
  bpf_map_delete_elem(&queries, &thread);
  struct ib_uqp_object* owner = BPF_CORE_READ(qp, uobject);
  if (result != 0 || !owner) return 0;

  struct probe_attachment found = {.qpn = BPF_CORE_READ(qp, qp_num),
                                   .qkey = BPF_CORE_READ(attributes, qkey),
                                   .pkey_index = BPF_CORE_READ(attributes, pkey_index)};
  fill_header(&found.header, PROBE_ATTACHMENT, BPF_CORE_READ(qp, device), READ_NUMBER(qp, port));
  struct list_head* head = &owner->mcast_list;
  struct list_head* link = head;
  for (int index = 0; index < PROBE_GROUPS_PER_QP; ++index) {
    // The list is not locked: an entry that is being removed ends the walk, and a change is listed again.
    if (bpf_core_read(&link, sizeof link, &link->next) != 0 || link == head) break;
    struct ib_uverbs_mcast_entry* entry = (struct ib_uverbs_mcast_entry*)link;
    if (bpf_core_read(found.mgid, sizeof found.mgid, &entry->gid) != 0) break;
    bpf_core_read(&found.mlid, sizeof found.mlid, &entry->lid);
    if (bpf_ringbuf_output(&reports, &found, sizeof found, 0) != 0) return count_lost();
  }
  return 0;
}

SEC("kprobe/ib_query_qp")
int BPF_KPROBE(list_query, struct ib_qp* qp, struct ib_qp_attr* attributes) {
  __u64 thread = bpf_get_current_pid_tgid();
  struct query query = {qp, attributes};
  return bpf_map_update_elem(&queries, &thread, &query, BPF_ANY) == 0 ? 0 : count_lost();
}

static __always_inline int report_change(struct ib_qp* qp) {
  struct probe_header change = {};
  fill_header(&change, PROBE_CHANGE, BPF_CORE_READ(qp, device), READ_NUMBER(qp, port));
  return bpf_ringbuf_output(&reports, &change, sizeof change, 0) == 0 ? 0 : count_lost();
}

SEC("kprobe/ib_attach_mcast")
int BPF_KPROBE(list_attach, struct ib_qp* qp) { return report_change(qp); }

SEC("kprobe/ib_detach_mcast")
int BPF_KPROBE(list_detach, struct ib_qp* qp) { return report_change(qp); }

static __always_inline void fill_cm_call(struct probe_call* call, enum probe_kind kind, struct rdma_cm_id* id,
                                         const void* group) {
  fill_header(&call->header, kind, BPF_CORE_READ(id, device), READ_NUMBER(id, port_num));
  fill_caller(call);
  call->number = BPF_CORE_READ((struct rdma_id_private*)id, res.id);
  bpf_probe_read_kernel(call->group, sizeof call->group, group);
  bpf_core_read(call->source, sizeof call->source, &id->route.addr.src_addr);
}

static __always_inline int report_leave(struct rdma_cm_id* id, const void* group) {
  struct probe_call call = {};
  fill_cm_call(&call, PROBE_LEAVE, id, group);
  return report(&call);
}

SEC("kretprobe/rdma_join_multicast")
int BPF_KRETPROBE(cm_joined, int result) { return report_result(result); }

SEC("kprobe/rdma_join_multicast")
int BPF_KPROBE(cm_join, struct rdma_cm_id* id, const void* group, __u8 join_state) {
  struct probe_call call = {.join_state = join_state};
  fill_cm_call(&call, PROBE_JOIN, id, group);
  return await_result(&call);
}

// Every leave ends here, also that of an ID that is destroyed.
SEC("kprobe/destroy_mc")
int BPF_KPROBE(cm_any_leave, struct rdma_cm_id* id, struct cma_multicast* membership) {
  return report_leave(id, &membership->addr);
}

// For kernels whose compiler has inlined destroy_mc.
SEC("kprobe/rdma_leave_multicast")
int BPF_KPROBE(cm_asked_leave, struct rdma_cm_id* id, const void* group) { return report_leave(id, group); }

static __always_inline struct probe_mad* begin_mad(enum probe_kind kind, struct ib_mad_qp_info* queue) {
  struct probe_mad* tapped = bpf_ringbuf_reserve(&reports, sizeof *tapped, 0);
  if (!tapped) return 0;
  struct ib_mad_port_private* port = BPF_CORE_READ(queue, port_priv);
  fill_header(&tapped->header, kind, BPF_CORE_READ(port, device), READ_NUMBER(port, port_num));
  tapped->local_qpn = BPF_CORE_READ(queue, qp, qp_num);
  return tapped;
}

SEC("raw_tp/ib_mad_recv_done_handler")
int BPF_PROG(mad_received, struct ib_mad_qp_info* queue, struct ib_wc* completion, const void* mad) {
  struct probe_mad* tapped = begin_mad(PROBE_MAD_RECEIVED, queue);
  if (!tapped) return count_lost();
  tapped->remote_qpn = BPF_CORE_READ(completion, src_qp);
  tapped->remote_lid = READ_NUMBER(completion, slid);
  tapped->pkey_index = BPF_CORE_READ(completion, pkey_index);
  tapped->sl = BPF_CORE_READ(completion, sl);
  bpf_probe_read_kernel(tapped->mad, PROBE_MAD_SIZE, mad);
  bpf_ringbuf_submit(tapped, 0);
  return 0;
}

// An RMPP segment's data lies apart from its headers, whose length depends on the class.
static __always_inline void read_segment(__u8* mad, int headers, const void* data) {
  enum { kRmpp = 36, kVendor = 40, kSa = 56, kDevice = 64 };
  if (headers == kSa) bpf_probe_read_kernel(mad + kSa, PROBE_MAD_SIZE - kSa, data);
  if (headers == kVendor) bpf_probe_read_kernel(mad + kVendor, PROBE_MAD_SIZE - kVendor, data);
  if (headers == kDevice) bpf_probe_read_kernel(mad + kDevice, PROBE_MAD_SIZE - kDevice, data);
  if (headers == kRmpp) bpf_probe_read_kernel(mad + kRmpp, PROBE_MAD_SIZE - kRmpp, data);
}

static __always_inline int report_sent(struct ib_mad_send_wr_private* send, struct ib_mad_qp_info* queue) {
  struct probe_mad* tapped = begin_mad(PROBE_MAD_SENT, queue);
  if (!tapped) return count_lost();
  tapped->remote_qpn = BPF_CORE_READ(send, send_wr.remote_qpn);
  tapped->pkey_index = BPF_CORE_READ(send, send_wr.pkey_index);
  // These two are in the address handle, which only its driver can read.
  tapped->remote_lid = 0;
  tapped->sl = 0;
  const void* mad = BPF_CORE_READ(send, send_buf.mad);
  if (BPF_CORE_READ(send, send_buf.seg_count) == 0) {
    bpf_probe_read_kernel(tapped->mad, PROBE_MAD_SIZE, mad);
  } else {
    // The buffer holds only the headers, and what follows them is not ours to copy.
    __u64 headers = BPF_CORE_READ(send, send_buf.hdr_len) & 0x7f;
    struct ib_rmpp_segment* segment = BPF_CORE_READ(send, cur_seg);
    __builtin_memset(tapped->mad, 0, PROBE_MAD_SIZE);
    bpf_probe_read_kernel(tapped->mad, headers, mad);
    read_segment(tapped->mad, headers, &segment->data);
  }
  bpf_ringbuf_submit(tapped, 0);
  return 0;
}

SEC("raw_tp/ib_mad_ib_send_mad")
int BPF_PROG(mad_sent, struct ib_mad_send_wr_private* send, struct ib_mad_qp_info* queue) {
  return report_sent(send, queue);
}

// A send that had to wait for room in the queue.
SEC("raw_tp/ib_mad_send_done_resend")
int BPF_PROG(mad_sent_late, struct ib_mad_send_wr_private* send, struct ib_mad_qp_info* queue) {
  return report_sent(send, queue);
}
