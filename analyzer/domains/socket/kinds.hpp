#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kSocketDrop{
    "socket-drop", Stage::socket, Severity::error, "The kernel dropped datagrams at a UDP socket",
    "The datagrams reached the host and were meant for this socket, but the program never got "
    "them. Nearly always the socket's receive buffer was full because the program did not read in time. "
    "Each socket has a buffer of its own, so another program on the host may have got everything.\n\n"
    "`mcscope capture` reads every UDP socket's drop counter ten times a second. The count is the "
    "kernel's. For a socket that is bound to its group it is exact; one that is bound to any address also "
    "counts unicast and other groups on its port. If the host counted no overflow meanwhile, the finding "
    "is a warning: a socket filter raises the same counter.\n\n"
    "Read faster, for example with recvmmsg on a thread that does nothing else. To ride out bursts, raise "
    "net.core.rmem_max and then set SO_RCVBUF: the kernel silently cuts the request to that limit."};

inline constexpr FindingKind kSenderDrop{
    "sender-drop", Stage::host, Severity::error,
    "The sender's netdev dropped datagrams instead of sending them",
    "A capture on the sender sees a datagram before the driver does, so it looks sent, yet it never left "
    "the host. IPoIB does this at the start of a stream: it must first join the group, and keeps only a few "
    "packets while it waits for the subnet manager. After the SM's restart or a link's flap, it keeps none "
    "until it is back in its broadcast group.\n\n"
    "It is recognised when messages reached no receiver, and the sender's tx_dropped rose at that time by "
    "at least their number. That counter covers all kinds of packets, so the cause is likely, not "
    "proven. Without the counter it is possible, where the sender's capture shows IPoIB sending its first "
    "datagrams again, but not these.\n\n"
    "On IPoIB, have the sender join the group, or send it a few datagrams that may be lost, before the "
    "first one that matters. If the broadcast group was joined again, find out why in the SM's log. "
    "Elsewhere check the link, the MTU and the driver's counters."};

inline constexpr FindingKind kHostFiltered{
    "host-filtered", Stage::socket, Severity::error, "A filter in the receiving host dropped datagrams",
    "The datagrams reached the port and a socket was waiting for them, but netfilter (nftables, iptables, "
    "firewalld or ufw), tc or an IPsec policy dropped them. tcpdump still shows them, because it gets its "
    "copy first. Only what an XDP program drops is absent from a capture too.\n\n"
    "It is proven where the kernel's probes counted the flow's drops with that reason. Without the probes it "
    "is likely or possible: IP delivered fewer datagrams than arrived, and either tc counted drops or the "
    "host has a firewall and nothing else explains the difference.\n\n"
    "Find the rule with `nft list ruleset`, `iptables-save` or `tc -s filter show dev NETDEV ingress`, and "
    "accept the feed before it. Let IGMP and MLD in too, or the switch will soon stop sending."};

inline constexpr FindingKind kReversePath{
    "reverse-path", Stage::socket, Severity::error, "The kernel refused the sender's address",
    "With rp_filter, Linux drops a packet unless the route back to its sender leaves by the netdev on which "
    "it came in (1, strict), or exists at all (2, loose). A feed from a distant sender on a netdev of its "
    "own often has no such route. The larger of the netdev's setting and that of `all` applies.\n\n"
    "It is proven where the kernel's probes counted the flow's drops. It is likely where "
    "IPReversePathFilter rose and the routing table fails the test for this sender.\n\n"
    "Add a route to the sender through the receiving netdev, or set rp_filter to 0 for it and for `all`."};

inline constexpr FindingKind kNoListener{
    "no-listener", Stage::socket, Severity::error, "The host joined, but no socket matches the datagrams",
    "A join only makes the host receive a group. A socket gets a datagram if it is also bound to its port, "
    "and to the group or to any address. It gets none if it is bound to the host's own address or to another "
    "netdev, or is connected to someone other than the sender.\n\n"
    "The finding shows the socket that joined the group, which the kernel's probes name. Without them it "
    "shows the nearest socket that has joined something and gets nothing. A host that reads one of a "
    "group's several ports has no finding. If no socket seems meant for the feed, the finding is only "
    "information, because a receiver that bypasses the kernel joins in just that way. `mcscope check` also "
    "reports a feed that arrives although nothing on the host has joined it.\n\n"
    "Bind the socket to the feed's port and group. The netdev belongs in the join, and not in the bind."};

inline constexpr FindingKind kNotJoined{
    "not-joined", Stage::socket, Severity::error, "A socket waits for a group that the netdev has not joined",
    "A socket is bound to the feed's port, but the group is not joined on the netdev where it arrives, so "
    "the kernel discards it. The program never joined, or joined on another netdev, or its join failed. A "
    "join that names no netdev goes where the route to the group leads, which is often the management "
    "network. A socket may hold only igmp_max_memberships groups (20 by default), within optmem_max "
    "bytes.\n\n"
    "It is proven for a socket that is bound to the group, or is seen to have joined it elsewhere. For one "
    "that is bound to any address it is likely, since it may not have wanted this group. A socket that "
    "reads other groups on the port, and has room for more, has no finding.\n\n"
    "Name the netdev in IP_ADD_MEMBERSHIP or IPV6_JOIN_GROUP, and check the call's result. Raise the limit "
    "with sysctl if the finding names one, and then restart the program."};

inline constexpr FindingKind kSourceFiltered{
    "source-filtered", Stage::socket, Severity::error, "A socket's source filter excludes the sender",
    "The program joined the group for certain senders only, or blocked this one, and no datagram of the "
    "group came from a sender that it admits. The sender may have moved, or may send from another of its "
    "addresses.\n\n"
    "The kernel's probes show each socket's own filter. Without them mcscope has the sum of the filters on "
    "each netdev. A socket that gets the group from one sender and refuses another has no finding.\n\n"
    "Give the sender's real address in IP_ADD_SOURCE_MEMBERSHIP or MCAST_JOIN_SOURCE_GROUP."};

inline constexpr std::array kSocketKinds{&kHostFiltered,   &kReversePath, &kNoListener, &kNotJoined,
                                         &kSourceFiltered, &kSocketDrop,  &kSenderDrop};

}  // namespace mcscope::analyzer
