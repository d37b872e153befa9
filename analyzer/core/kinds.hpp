// The kinds of finding that the ledger or several domains speak of. All others are in their domain.
#pragma once

#include <array>

#include "analyzer/core/finding.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kCaptureLoss{
    "capture-loss", Stage::capture, Severity::warning, "The recording itself lost packets",
    "The capture dropped packets, was blind for a while, or has a damaged stretch. A message that is "
    "absent from such an interval counts as unknown, never as missing, so the network is not blamed for "
    "it.\n\n"
    "mcscope's own files say when they dropped. Another tool's file may give only a total, which makes "
    "the whole file suspect. A message that a QP on the same host received, or that others received from "
    "this host, also shows that the capture missed it.\n\n"
    "Capture again with less to write: --group, --headers-only, or a faster disk."};

inline constexpr FindingKind kCaptureDuplicate{
    "capture-duplicate", Stage::capture, Severity::info,
    "One packet was recorded at several places in a host",
    "The same packet appears again with a different interface, direction or VLAN tag, as on a VLAN device "
    "and its parent, or going into and out of a bridge. It is counted once.\n\n"
    "Timing alone never makes a capture duplicate, because real duplicates also come microseconds "
    "apart.\n\n"
    "Nothing needs mending. Capturing on a single interface avoids it."};

inline constexpr FindingKind kFabricLoss{
    "fabric-loss", Stage::wire, Severity::error,
    "A member's port did not get messages that were seen elsewhere",
    "Another point saw these messages, this point's capture was on and not dropping, and the point was a "
    "member: it had joined, or it received the stream both before and after them. With --sequence or "
    "--assume-contiguous a gap in the numbers is enough.\n\n"
    "It is proven when the capture counts its own drops and had none then. A classic pcap file cannot "
    "say, so the loss is likely; a mirror QP shares the adapter's drops, so it is only possible.\n\n"
    "Look at the links and switch ports between the last point that saw the messages and this one: "
    "discards, CRC errors, storm control, a class without flow control. Multicast is never retransmitted. "
    "A capture on a mirror port in between halves the search."};

inline constexpr FindingKind kFabricDuplicate{
    "fabric-duplicate", Stage::wire, Severity::error, "The same message arrived twice",
    "Two packets with one sender, PSN and payload came in by the same interface, direction and tag. UDP "
    "datagrams must also have the same IP ID, or other evidence that they are not a heartbeat.\n\n"
    "Usual causes are a loop, a port mirror that feeds back into the network, two multicast routers that "
    "both forward, and a bond that receives on both ports. A sender that starts over is sender-restart "
    "instead.\n\n"
    "Applications get both copies. Find the second path; the delay between the copies hints at its "
    "length."};

inline constexpr FindingKind kReordered{
    "reordered", Stage::wire, Severity::warning, "Messages arrived after later ones",
    "A message first arrived after one that was sent later. Nothing is lost, but an application that "
    "expects order may report a gap and then a duplicate.\n\n"
    "Look for paths that spread one flow: adaptive routing, per-packet load balancing, a bond in "
    "round-robin mode, or a route that changed."};

inline constexpr FindingKind kCorruptPacket{
    "corrupt-packet", Stage::wire, Severity::error, "Packets arrived with a wrong ICRC or checksum",
    "The invariant CRC does not match, so the adapter discards the packet and the message counts as "
    "missing. It is raised only where other packets have a correct ICRC, because some captures hold none "
    "that is real.\n\n"
    "A link's own CRC would have caught a bad cable, so suspect what rewrites packets: a switch's memory, "
    "address translation, or a device that changes the IP ID or the UDP ports.\n\n"
    "For UDP it is the receiving kernel that finds a wrong checksum, and the datagram is missing at the "
    "socket. Suspect the sender's checksum offload too: `ethtool -K NETDEV tx off` there tests it."};

inline constexpr FindingKind kFragmentLoss{
    "fragment-loss", Stage::wire, Severity::error, "Part of a datagram was lost",
    "A UDP datagram that is larger than the MTU travels in fragments. If one is lost, the receiving kernel "
    "discards the others, and the program gets nothing of that datagram.\n\n"
    "On the wire, a capture shows some fragments without the rest. Inside a host, all fragments reach the "
    "port, and a filter drops some of them or the kernel cannot reassemble them. Only the first fragment "
    "has the UDP ports, so a rule that admits a feed by its port often drops the later ones.\n\n"
    "Send datagrams that fit the smallest MTU on the way, or raise that MTU. In a host, let the filter pass "
    "fragments, and raise net.ipv4.ipfrag_high_thresh if reassembly runs out of memory."};

inline constexpr FindingKind kLateJoin{
    "late-join", Stage::wire, Severity::info, "Traffic was flowing before a receiver's join took effect",
    "Multicast keeps no history: what was sent before the join is never delivered. That may be intended, "
    "so it is information, and the messages count as not_member.\n\n"
    "Messages sent after the join was asked for, but before the network began to forward, count as "
    "missing and make it a warning.\n\n"
    "Have the sender wait until receivers confirm that they have had a first message, or let receivers "
    "ask for what they lack."};

inline constexpr FindingKind kUnexplained{
    "unexplained", Stage::wire, Severity::error,
    "Messages are missing or doubled, and the evidence does not say why",
    "A QP did not complete messages that it wanted, or completed them twice, and none of the known causes "
    "is shown by what was recorded. mcscope says so rather than guess.\n\n"
    "Most often the port was not captured, so a loss in the network cannot be told from one in the host. "
    "Run mcscope capture on that host beside mcscope run: it adds the wire, the adapter's counters and "
    "the kernel's attaches."};

inline constexpr FindingKind kJoinRejected{
    "join-rejected", Stage::join, Severity::error, "The SA refused a join",
    "The port is not a member, so the switches send it nothing. The kernel reports most refusals as "
    "status -22, and OpenSM logs ERR 1B11, 1B12, 1B14 or 1B1A.\n\n"
    "The reply only echoes the request, and MTU, rate, P_Key, Q_Key and a send-only join to an absent "
    "group all get status 0x0200. mcscope repeats the SM's checks on the group's record, the port's "
    "PortInfo and its P_Key table, and shows the two values that clash. Where the inputs lack those, the "
    "cause is `unknown`: a snapshot supplies them.\n\n"
    "A send-only join that fails because nobody listens is routine, and only `info`."};

inline constexpr FindingKind kJoinUnanswered{
    "join-unanswered", Stage::join, Severity::error, "A join got no answer",
    "The port repeated its request without hearing a reply, or its host gave up.\n\n"
    "With the SM's side recorded too, mcscope says where it died: on the way to the SM, in the SM, or on "
    "the way back. If only the reply was lost, the SM holds the port as a member although the program saw "
    "a time-out. In the SM's capture alone, a request that comes again after its reply shows the same.\n\n"
    "Check that an SM is running (`sminfo`), that it is not overloaded, and the error counters on the "
    "links between."};

inline constexpr FindingKind kMlidExhausted{
    "mlid-exhausted", Stage::join, Severity::error, "The subnet has no MLID left",
    "Each group takes one multicast LID from a pool that the whole subnet shares, and that is as large as "
    "the smallest switch's multicast table. When it is empty, joins to existing groups still work, and "
    "every new group is refused with status 0x0100 (ERR 1B19).\n\n"
    "That status alone is not enough: mcscope also needs the pool's size and use, the highest MLID given "
    "out, or the log. It lists the ports and kinds of group that hold the pool. The finding's port is the "
    "one that holds most, unless the SM keeps more groups without any member.\n\n"
    "A program that joins through libibumad and dies never leaves, so its groups stay until the port goes "
    "down. With IPv6, each interface takes a solicited-node group unless `consolidate_ipv6_snm_req` is "
    "set."};

inline constexpr FindingKind kPortGroupLimit{
    "port-group-limit", Stage::join, Severity::error, "One port gets no more groups while others do",
    "The SA refused this port for lack of resources, and then created a group for another port although "
    "no MLID had been freed. So the pool was not the limit.\n\n"
    "OpenSM has no limit per port. Look for one in a vendor's SM, or, for a virtual function, in the "
    "host's driver, which answers joins itself. A limit of the adapter shows as `attach-failed` instead."};

inline constexpr FindingKind kMembershipLost{
    "membership-lost", Stage::join, Severity::error,
    "The SM dropped a membership, and the port did not join again",
    "The SM forgets a port's memberships when the port's link goes down, and all memberships when it "
    "restarts. Old entries may stay in the switches, so packets can go on arriving until the tables are "
    "next written.\n\n"
    "A restart shows in SMInfo, in the ClientReregister bit, or in a new discovery that reuses "
    "transaction IDs. A leave that is refused, or a complete listing without the port, shows the loss "
    "too.\n\n"
    "IPoIB joins again by itself. Other programs must, on RDMA_CM_EVENT_MULTICAST_ERROR or "
    "IBV_EVENT_CLIENT_REREGISTER, and must use the new MLID."};

inline constexpr FindingKind kAttachFailed{
    "attach-failed", Stage::host, Severity::error, "The host refused an attach or a flow rule",
    "An adapter holds at most max_mcast_grp groups, max_mcast_qp_attach QPs in each, and "
    "max_total_mcast_qp_attach in all. Beyond that an attach fails, mostly with ENOMEM, while the "
    "subnet's MLID pool has room and other hosts go on joining. Many programs do not check.\n\n"
    "It is raised from the call's result, once for each process and errno; `count` is the number of "
    "refused calls. It names the limit if the recorded attachments reach one. Older attachments count "
    "against the limits but cannot be listed. The kernel's log shows it for IPoIB and rdma_cm.\n\n"
    "Use fewer QPs or groups on the device, or raise its limits. EINVAL means a QP that is not UD, a GID "
    "that is not multicast, or on InfiniBand an MLID below 0xc000."};

inline constexpr FindingKind kHostDuplicate{
    "host-duplicate", Stage::host, Severity::error, "One copy reached the port, and a QP completed it twice",
    "Each attached QP gets its own copy, which is correct and not this finding. Here one QP got two: "
    "through two flow rules that both match, through an attach and a rule, or from both ports of a "
    "bond.\n\n"
    "It is proven where the port's capture has the message once. It is likely where another QP of the "
    "host got it once.\n\n"
    "Remove the second rule or attach; the finding lists those of the QP."};

inline constexpr std::array kSharedKinds{
    &kCaptureLoss,    &kCaptureDuplicate, &kFabricLoss,    &kFabricDuplicate,
    &kReordered,      &kCorruptPacket,    &kLateJoin,      &kUnexplained,
    &kJoinRejected,   &kJoinUnanswered,   &kMlidExhausted, &kPortGroupLimit,
    &kMembershipLost, &kAttachFailed,     &kHostDuplicate, &kFragmentLoss};

}  // namespace mcscope::analyzer
