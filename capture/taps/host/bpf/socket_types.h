// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The members of the kernel's structures that the socket probes read; libbpf finds them by name.
#pragma once

#include <linux/types.h>

enum skb_drop_reason { SKB_DROP_REASON_NOT_SPECIFIED };
// They were bit fields before Linux 6.6 and 6.7.
enum inet_flag_numbers { INET_FLAG_MC_ALL = 14, INET_FLAG_MC6_ALL = 22 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
  unsigned int inum;
};

struct net {
  struct ns_common ns;
};

typedef struct {
  struct net* net;
} possible_net_t;

struct net_device {
  int ifindex;
  possible_net_t nd_net;
};

struct sk_buff {
  struct net_device* dev;
  int skb_iif;
  __u16 protocol;
  __u16 network_header;
  unsigned char* head;
};

struct inode {
  unsigned long i_ino;
};

struct file {
  struct inode* f_inode;
};

struct socket {
  struct file* file;
};

struct sock {
  struct socket* sk_socket;
  __u8 sk_userlocks;
};

struct in_addr {
  __u32 s_addr;
};

struct ip_mreqn {
  struct in_addr imr_multiaddr;
  int imr_ifindex;
};

struct ip_sf_socklist {
  unsigned int sl_count;
  __u32 sl_addr[0];
};

struct ip_mc_socklist {
  struct ip_mc_socklist* next_rcu;
  struct ip_mreqn multi;
  unsigned int sfmode;
  struct ip_sf_socklist* sflist;
};

struct in6_addr {
  __u8 bytes[16];
};

struct ip6_sf_socklist {
  unsigned int sl_count;
  struct in6_addr sl_addr[0];
};

struct ipv6_mc_socklist {
  struct in6_addr addr;
  int ifindex;
  unsigned int sfmode;
  struct ipv6_mc_socklist* next;
  struct ip6_sf_socklist* sflist;
};

struct ipv6_pinfo {
  __u8 mc_all;
  struct ipv6_mc_socklist* ipv6_mc_list;
};

struct inet_sock {
  struct ipv6_pinfo* pinet6;
  unsigned long inet_flags;
  __u8 mc_all;
  struct ip_mc_socklist* mc_list;
};

struct bpf_iter_meta {
  struct seq_file* seq;
};

struct bpf_iter__udp {
  struct bpf_iter_meta* meta;
  struct udp_sock* udp_sk;
};

#pragma clang attribute pop
