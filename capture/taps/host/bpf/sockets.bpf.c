// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's side of the drops and socket-joins taps. They only read.

// clang-format off
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
// clang-format on

#include "socket_reports.h"
#include "socket_types.h"

char sockets_license[] SEC("license") = "Dual MIT/GPL";

enum { IPV4 = 0x0800, IPV6 = 0x86dd, UDP = 17, FRAGMENT = 44, INCLUDE = 1, BINDPORT_LOCK = 8 };

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 4096);
  __type(key, __u64);
  __type(value, struct drop_count);
} drop_counts SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, DROP_STATES);
  __type(key, __u32);
  __type(value, __u64);
} drop_state SEC(".maps");

static __always_inline __u64* state_of(__u32 index) { return bpf_map_lookup_elem(&drop_state, &index); }

// Enough for an IPv6 header, a fragment header and the ports.
union headers {
  __u8 bytes[56];
  __u16 halves[28];
  __u32 words[14];
};

// These two return whether it is UDP multicast.
static __always_inline int read_ipv4(const union headers* ip, const unsigned char* at, struct drop_flow* flow,
                                     __u64* id) {
  if (ip->bytes[9] != UDP || ip->bytes[16] >> 4 != 0xe) return 0;
  flow->source[2] = flow->group[2] = bpf_htonl(0xffff);
  flow->source[3] = ip->words[3];
  flow->group[3] = ip->words[4];
  *id = ip->halves[2];
  flow->later_fragment = (ip->halves[3] & bpf_htons(0x1fff)) != 0;
  if (flow->later_fragment) return 1;
  flow->source_port = ip->halves[10];
  flow->port = ip->halves[11];
  if (ip->bytes[0] != 0x45) bpf_probe_read_kernel(&flow->source_port, 4, at + (ip->bytes[0] & 0xf) * 4);
  return 1;
}

static __always_inline int read_ipv6(const union headers* ip, struct drop_flow* flow, __u64* id) {
  const int fragment = ip->bytes[6] == FRAGMENT;
  if (ip->bytes[24] != 0xff || (fragment ? ip->bytes[40] : ip->bytes[6]) != UDP) return 0;
  __builtin_memcpy(flow->source, &ip->words[2], 16);
  __builtin_memcpy(flow->group, &ip->words[6], 16);
  *id = ip->words[11];
  flow->later_fragment = fragment && (ip->halves[21] & bpf_htons(0xfff8)) != 0;
  if (flow->later_fragment) return 1;
  const __u32 whole_ports = ip->words[10], fragment_ports = ip->words[12];
  const __u32 ports = fragment ? fragment_ports : whole_ports;
  __builtin_memcpy(&flow->source_port, &ports, 4);
  return 1;
}

static __always_inline __u64 hash_of(const struct drop_flow* flow) {
  __u64 words[sizeof *flow / 8], hash = 0;
  __builtin_memcpy(words, flow, sizeof words);
#pragma unroll
  for (unsigned i = 0; i < sizeof words / 8; ++i) {
    hash = (hash ^ words[i]) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

SEC("tp_btf/kfree_skb")
int count_drop(__u64* arguments) {
  const struct sk_buff* skb = (void*)arguments[0];
  const int ifindex = skb->skb_iif;
  const __u16 protocol = skb->protocol;
  if (ifindex == 0 || (protocol != bpf_htons(IPV4) && protocol != bpf_htons(IPV6))) return 0;
  // A copy that is being forwarded has another netdev, and one in a queue has none.
  const struct net_device* dev = skb->dev;
  const __u64* own_namespace = state_of(DROP_NAMESPACE);
  if (!dev || !own_namespace || dev->ifindex != ifindex || dev->nd_net.net->ns.inum != *own_namespace)
    return 0;

  const unsigned char* at = skb->head + skb->network_header;
  union headers ip;
  struct drop_flow flow = {.function = arguments[1], .ifindex = ifindex};
  __u64 id = 0;
  if (bpf_probe_read_kernel(&ip, sizeof ip, at) != 0) return 0;
  if (!(protocol == bpf_htons(IPV4) ? read_ipv4(&ip, at, &flow, &id) : read_ipv6(&ip, &flow, &id))) return 0;
  if (bpf_core_type_exists(enum skb_drop_reason)) {
    __u64* volatile rest = arguments;  // keeps the load inside the branch
    flow.reason = rest[2];
  }

  const __u64 key = hash_of(&flow);
  struct drop_count* count = bpf_map_lookup_elem(&drop_counts, &key);
  if (!count) {
    const struct drop_count none = {.flow = flow, .last_id = ~0ULL};
    bpf_map_update_elem(&drop_counts, &key, &none, BPF_NOEXIST);
    count = bpf_map_lookup_elem(&drop_counts, &key);
  }
  if (!count) {
    __u64* uncounted = state_of(DROP_UNCOUNTED);
    if (uncounted) __sync_fetch_and_add(uncounted, 1);
  } else if (!flow.later_fragment || count->last_id != id) {
    count->last_id = id;
    __sync_fetch_and_add(&count->datagrams, 1);
  }
  return 0;
}

struct join_entry {
  struct join_report report;
  __u8 sources[JOIN_MOST_SOURCES * 16];
};

// Returns SOCKET_CUT if not all sources fit.
static __always_inline int write_join(struct seq_file* out, struct join_entry* entry, const void* sources,
                                      __u64 count, __u64 width) {
  if (count > JOIN_MOST_SOURCES) return SOCKET_CUT;
  entry->report.sources = count;
  bpf_probe_read_kernel(entry->sources, JOIN_MOST_SOURCES * width, sources);
  bpf_seq_write(out, entry, sizeof entry->report + count * width);
  return 0;
}

SEC("iter/udp")
int list_joins(struct bpf_iter__udp* context) {
  struct seq_file* out = context->meta->seq;
  const void* found = context->udp_sk;
  if (!found) return 0;
  // As a plain number, so that the verifier lets it be read as the structures that it begins with.
  const void* address = 0;
  bpf_probe_read_kernel(&address, sizeof address, &found);
  const struct inet_sock* inet = address;
  const struct sock* sk = address;
  const struct ipv6_pinfo* inet6 = BPF_CORE_READ(inet, pinet6);
  const struct ip_mc_socklist* join = BPF_CORE_READ(inet, mc_list);
  const struct ipv6_mc_socklist* join6 = inet6 ? BPF_CORE_READ(inet6, ipv6_mc_list) : 0;

  __u64 all = 1, all6 = 1;
  if (bpf_core_field_exists(inet->mc_all)) {
    all = BPF_CORE_READ_BITFIELD_PROBED(inet, mc_all);
  } else {
    all = BPF_CORE_READ(inet, inet_flags) >> INET_FLAG_MC_ALL & 1;
  }
  if (bpf_core_field_exists(inet6->mc_all)) {
    if (inet6) all6 = BPF_CORE_READ_BITFIELD_PROBED(inet6, mc_all);
  } else if (bpf_core_field_exists(inet->inet_flags)) {
    if (inet6) all6 = BPF_CORE_READ(inet, inet_flags) >> INET_FLAG_MC6_ALL & 1;
  }
  if (!join && !join6 && all && all6) return 0;

  struct join_entry entry = {};
  struct join_report* report = &entry.report;
  report->inode = BPF_CORE_READ(sk, sk_socket, file, f_inode, i_ino);
  report->flags = (all ? 0 : SOCKET_OWN_IPV4) | (all6 ? 0 : SOCKET_OWN_IPV6) |
                  (BPF_CORE_READ_BITFIELD_PROBED(sk, sk_userlocks) & BINDPORT_LOCK ? SOCKET_PORT_CHOSEN : 0);
  report->family = 4;
  report->group[2] = bpf_htonl(0xffff);
  for (int i = 0; i < JOIN_MOST && join; ++i, join = BPF_CORE_READ(join, next_rcu)) {
    const struct ip_sf_socklist* list = BPF_CORE_READ(join, sflist);
    report->group[3] = BPF_CORE_READ(join, multi.imr_multiaddr.s_addr);
    report->ifindex = BPF_CORE_READ(join, multi.imr_ifindex);
    report->only_sources = BPF_CORE_READ(join, sfmode) == INCLUDE;
    report->flags |= write_join(out, &entry, list->sl_addr, list ? BPF_CORE_READ(list, sl_count) : 0, 4);
  }
  report->family = 6;
  for (int i = 0; i < JOIN_MOST && join6; ++i, join6 = BPF_CORE_READ(join6, next)) {
    const struct ip6_sf_socklist* list = BPF_CORE_READ(join6, sflist);
    bpf_core_read(report->group, sizeof report->group, &join6->addr);
    report->ifindex = BPF_CORE_READ(join6, ifindex);
    report->only_sources = BPF_CORE_READ(join6, sfmode) == INCLUDE;
    report->flags |= write_join(out, &entry, list->sl_addr, list ? BPF_CORE_READ(list, sl_count) : 0, 16);
  }
  report->family = 0;
  report->sources = 0;
  if (join || join6) report->flags |= SOCKET_CUT;
  bpf_seq_write(out, report, sizeof *report);
  return 0;
}
