// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's side of the attach, cm-join and kernel-mad taps, of the port's probe and of the list of
// attachments. Each loads only the programs with its prefix. They only read.

// clang-format off
#include <linux/bpf.h>
#include <linux/ptrace.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
// clang-format on

#include "kernel_members.h"
#include "reports.h"

char probes_license[] SEC("license") = "Dual MIT/GPL";

// The agent fills it in before it loads the programs.
const volatile struct member_place layout[MEMBER_COUNT] = {};

static __always_inline const void* address_of(const void* object, enum kernel_member member) {
  return object + layout[member].offset;
}

// Widths differ between kernels.
static __always_inline __u64 number_in(const void* object, enum kernel_member member) {
  __u64 value = 0;
  const __u64 size = layout[member].size;
  if (size == 0 || size > sizeof value) return 0;
  bpf_probe_read_kernel(&value, size, address_of(object, member));
  return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? value >> (64 - 8 * size) : value;
}

static __always_inline const void* pointer_in(const void* object, enum kernel_member member) {
  return (const void*)number_in(object, member);
}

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

static __always_inline void fill_header(struct probe_header* header, enum probe_kind kind, const void* device,
                                        __u32 port) {
  header->time = bpf_ktime_get_ns();
  header->kind = kind;
  header->port = port;
  bpf_probe_read_kernel(header->device, sizeof header->device, address_of(device, DEVICE_NAME));
}

static __always_inline void fill_qp_header(struct probe_header* header, enum probe_kind kind,
                                           const void* qp) {
  fill_header(header, kind, pointer_in(qp, QP_DEVICE), number_in(qp, QP_PORT));
}

static __always_inline void fill_caller(struct probe_call* call) {
  call->pid = bpf_get_current_pid_tgid() >> 32;
  bpf_get_current_comm(call->process, sizeof call->process);
}

#define REPORT(report) (bpf_ringbuf_output(&reports, report, sizeof *(report), 0) == 0 ? 0 : count_lost())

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
  REPORT(call);
  bpf_map_delete_elem(&running, &thread);
  return 0;
}

static __always_inline int begin_qp_call(enum probe_kind kind, const void* qp, const void* mgid, __u16 mlid) {
  struct probe_call call = {.number = number_in(qp, QP_NUMBER), .mlid = mlid};
  fill_qp_header(&call.header, kind, qp);
  fill_caller(&call);
  bpf_probe_read_kernel(call.group, 16, mgid);
  return await_result(&call);
}

SEC("kretprobe/ib_attach_mcast")
int BPF_KRETPROBE(qp_attached, int result) { return report_result(result); }

SEC("kretprobe/ib_detach_mcast")
int BPF_KRETPROBE(qp_detached, int result) { return report_result(result); }

SEC("kprobe/ib_attach_mcast")
int BPF_KPROBE(qp_attach, const void* qp, const void* mgid, __u16 mlid) {
  return begin_qp_call(PROBE_ATTACH, qp, mgid, mlid);
}

SEC("kprobe/ib_detach_mcast")
int BPF_KPROBE(qp_detach, const void* qp, const void* mgid, __u16 mlid) {
  return begin_qp_call(PROBE_DETACH, qp, mgid, mlid);
}

// The agent queries its port, to see that kprobes fire and that the device's name is read rightly.
SEC("kprobe/ib_query_port")
int BPF_KPROBE(proof_query, const void* device) {
  struct probe_header header = {};
  fill_header(&header, PROBE_PROOF, device, 0);
  return REPORT(&header);
}

// The arguments of a query that has not yet returned.
struct query {
  const void* object;
  const void* attributes;
  __u64 port;
};

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1024);
  __type(key, __u64);
  __type(value, struct query);
} queries SEC(".maps");

static __always_inline int begin_query(struct query query) {
  __u64 thread = bpf_get_current_pid_tgid();
  return bpf_map_update_elem(&queries, &thread, &query, BPF_ANY) == 0 ? 0 : count_lost();
}

// Without an object if it began before the probe did.
static __always_inline struct query end_query(void) {
  __u64 thread = bpf_get_current_pid_tgid();
  struct query query = {};
  const struct query* begun = bpf_map_lookup_elem(&queries, &thread);
  if (begun) query = *begun;
  bpf_map_delete_elem(&queries, &thread);
  return query;
}

// sysfs and RDMA netlink query the port for its state, and pass on only a part of the answer.
SEC("kretprobe/ib_query_port")
int BPF_KRETPROBE(port_queried, int result) {
  const struct query query = end_query();
  if (result != 0 || !query.object) return 0;
  struct probe_port port = {.mtu = number_in(query.attributes, PORT_MTU),
                            .qkey_violations = number_in(query.attributes, PORT_QKEY_VIOLATIONS),
                            .pkey_violations = number_in(query.attributes, PORT_PKEY_VIOLATIONS),
                            .max_mcast_grp = number_in(query.object, DEVICE_MAX_GROUPS),
                            .max_mcast_qp_attach = number_in(query.object, DEVICE_MAX_GROUP_QPS),
                            .max_total_mcast_qp_attach = number_in(query.object, DEVICE_MAX_ATTACHMENTS)};
  fill_header(&port.header, PROBE_PORT, query.object, query.port);
  return REPORT(&port);
}

SEC("kprobe/ib_query_port")
int BPF_KPROBE(port_query, const void* device, __u8 port, const void* attributes) {
  return begin_query((struct query){device, attributes, port});
}

static __always_inline int report_qp(enum probe_kind kind, const void* qp) {
  struct probe_qp report = {.qpn = number_in(qp, QP_NUMBER)};
  fill_qp_header(&report.header, kind, qp);
  return REPORT(&report);
}

// Everything that RDMA netlink lists passes here first.
SEC("kprobe/rdma_restrack_add")
int BPF_KPROBE(port_resource, const void* resource) {
  enum { kQpResource = 2, kUd = 4, kRawPacket = 8 };
  if (number_in(resource, RESOURCE_TYPE) != kQpResource) return 0;
  const void* qp = resource - layout[QP_RESOURCE].offset;
  const __u64 type = number_in(qp, QP_TYPE);
  return type == kUd || type == kRawPacket ? report_qp(PROBE_NEW_QP, qp) : 0;
}

// No call of the kernel lists a QP's groups. But RDMA netlink queries each QP that it describes, and here
// that query also reports the groups.
SEC("kretprobe/ib_query_qp")
int BPF_KRETPROBE(list_queried, int result) {
  const struct query query = end_query();
  if (result != 0 || !query.object) return 0;
  const void* owner = pointer_in(query.object, QP_OWNER);
  if (!owner) return 0;

  struct probe_attachment found = {.qpn = number_in(query.object, QP_NUMBER),
                                   .qkey = number_in(query.attributes, QP_QKEY),
                                   .pkey_index = number_in(query.attributes, QP_PKEY_INDEX)};
  fill_qp_header(&found.header, PROBE_ATTACHMENT, query.object);
  const void* head = address_of(owner, OWNER_GROUPS);
  const void* link = head;
  for (int index = 0; index < PROBE_GROUPS_PER_QP; ++index) {
    // The list is not locked: an entry that is being removed ends the walk, and a change is listed again.
    if (bpf_probe_read_kernel(&link, sizeof link, link) != 0 || link == head) break;
    const void* entry = link - layout[GROUP_LINK].offset;
    if (bpf_probe_read_kernel(found.mgid, sizeof found.mgid, address_of(entry, GROUP_MGID)) != 0) break;
    bpf_probe_read_kernel(&found.mlid, sizeof found.mlid, address_of(entry, GROUP_MLID));
    if (bpf_ringbuf_output(&reports, &found, sizeof found, 0) != 0) return count_lost();
  }
  return 0;
}

SEC("kprobe/ib_query_qp")
int BPF_KPROBE(list_query, const void* qp, const void* attributes) {
  return begin_query((struct query){qp, attributes});
}

SEC("kprobe/ib_attach_mcast")
int BPF_KPROBE(list_attach, const void* qp) { return report_qp(PROBE_CHANGE, qp); }

SEC("kprobe/ib_detach_mcast")
int BPF_KPROBE(list_detach, const void* qp) { return report_qp(PROBE_CHANGE, qp); }

static __always_inline void fill_cm_call(struct probe_call* call, enum probe_kind kind, const void* id,
                                         const void* group) {
  fill_header(&call->header, kind, pointer_in(id, ID_DEVICE), number_in(id, ID_PORT));
  fill_caller(call);
  call->number = number_in(id - layout[PRIVATE_ID].offset, PRIVATE_ID_NUMBER);
  bpf_probe_read_kernel(call->group, sizeof call->group, group);
  bpf_probe_read_kernel(call->source, sizeof call->source, address_of(id, ID_SOURCE));
}

static __always_inline int report_leave(const void* id, const void* group) {
  if (!pointer_in(id, ID_DEVICE)) return 0;
  struct probe_call call = {};
  fill_cm_call(&call, PROBE_LEAVE, id, group);
  return REPORT(&call);
}

SEC("kretprobe/rdma_join_multicast")
int BPF_KRETPROBE(cm_joined, int result) { return report_result(result); }

SEC("kprobe/rdma_join_multicast")
int BPF_KPROBE(cm_join, const void* id, const void* group, __u8 join_state) {
  // An ID that is bound to no device yet is refused, and is about no port.
  if (!pointer_in(id, ID_DEVICE)) return 0;
  struct probe_call call = {.join_state = join_state};
  fill_cm_call(&call, PROBE_JOIN, id, group);
  return await_result(&call);
}

// Every leave ends here, also that of an ID that is destroyed.
SEC("kprobe/destroy_mc")
int BPF_KPROBE(cm_any_leave, const void* private_id, const void* membership) {
  return report_leave(address_of(private_id, PRIVATE_ID), address_of(membership, MEMBERSHIP_GROUP));
}

// For kernels whose compiler has inlined destroy_mc.
SEC("kprobe/rdma_leave_multicast")
int BPF_KPROBE(cm_asked_leave, const void* id, const void* group) { return report_leave(id, group); }

static __always_inline struct probe_mad* begin_mad(enum probe_kind kind, const void* queue) {
  struct probe_mad* tapped = bpf_ringbuf_reserve(&reports, sizeof *tapped, 0);
  if (!tapped) return 0;
  const void* port = pointer_in(queue, QUEUE_PORT);
  fill_header(&tapped->header, kind, pointer_in(port, MAD_PORT_DEVICE), number_in(port, MAD_PORT_NUMBER));
  tapped->local_qpn = number_in(pointer_in(queue, QUEUE_QP), QP_NUMBER);
  return tapped;
}

SEC("raw_tp/ib_mad_recv_done_handler")
int BPF_PROG(mad_received, const void* queue, const void* completion, const void* mad) {
  struct probe_mad* tapped = begin_mad(PROBE_MAD_RECEIVED, queue);
  if (!tapped) return count_lost();
  tapped->remote_qpn = number_in(completion, COMPLETION_QPN);
  tapped->remote_lid = number_in(completion, COMPLETION_LID);
  tapped->pkey_index = number_in(completion, COMPLETION_PKEY_INDEX);
  tapped->sl = number_in(completion, COMPLETION_SL);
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

static __always_inline int report_sent(const void* send, const void* queue) {
  struct probe_mad* tapped = begin_mad(PROBE_MAD_SENT, queue);
  if (!tapped) return count_lost();
  tapped->remote_qpn = number_in(send, SEND_QPN);
  tapped->pkey_index = number_in(send, SEND_PKEY_INDEX);
  // These two are in the address handle, which only its driver can read.
  tapped->remote_lid = 0;
  tapped->sl = 0;
  const void* mad = pointer_in(send, SEND_MAD);
  if (number_in(send, SEND_SEGMENTS) == 0) {
    bpf_probe_read_kernel(tapped->mad, PROBE_MAD_SIZE, mad);
  } else {
    // The buffer holds only the headers, and what follows them is not ours to copy.
    __u64 headers = number_in(send, SEND_HEADER_SIZE) & 0x7f;
    const void* segment = pointer_in(send, SEND_SEGMENT);
    __builtin_memset(tapped->mad, 0, PROBE_MAD_SIZE);
    bpf_probe_read_kernel(tapped->mad, headers, mad);
    read_segment(tapped->mad, headers, address_of(segment, SEGMENT_DATA));
  }
  bpf_ringbuf_submit(tapped, 0);
  return 0;
}

SEC("raw_tp/ib_mad_ib_send_mad")
int BPF_PROG(mad_sent, const void* send, const void* queue) { return report_sent(send, queue); }

// A send that had to wait for room in the queue.
SEC("raw_tp/ib_mad_send_done_resend")
int BPF_PROG(mad_sent_late, const void* send, const void* queue) { return report_sent(send, queue); }
