#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kQpNotAttached{
    "qp-not-attached", Stage::host, Severity::error, "A process joined the group, but its QP is not attached",
    "Joining and attaching are two steps. A join brings the group to the port, which gets one copy "
    "however many processes join. The adapter then replicates that copy to the QPs that are attached. So "
    "of two programs on a host, the one that only joined gets nothing, and no counter moves.\n\n"
    "It is raised for a process that joins as a receiver and has a UD QP with buffers, none of which "
    "attaches to the group. `mcscope run` proves it. To the kernel's probes a sender looks the same, so with "
    "them it is raised only where an input shows the group's messages and none is that process's. Attaches "
    "that are older than a capture are unknown, and never raise it.\n\n"
    "Call ibv_attach_mcast for each receiving QP. librdmacm does that only for the QP of rdma_create_qp "
    "on the joining ID, and only when the program fetches the join's event."};

inline constexpr FindingKind kQpNotReady{
    "qp-not-ready", Stage::host, Severity::error, "An attached QP is not in a state in which it receives",
    "A UD QP can be attached, and given buffers, in INIT. It drops every packet until it is in RTR, and "
    "again once an error has put it in ERR.\n\n"
    "It is raised where a QP stays attached in RESET, INIT or ERR, by its ibv_modify_qp calls, its "
    "flushed receives or the kernel's list of QPs. The moments of setting up and taking down do not "
    "count.\n\n"
    "Move the QP to RTR before attaching. Check the status of every completion; after an error, reset the "
    "QP and post its buffers again."};

inline constexpr FindingKind kNoIpMembership{
    "no-ip-membership", Stage::host, Severity::error,
    "A QP is attached, but the host has not joined the IP group",
    "On RoCEv2 the network learns of a listener from IGMP or MLD, which the kernel sends for sockets and "
    "rdma_cm. ibv_attach_mcast and flow rules send nothing. A switch that snoops then keeps the group "
    "from the port, and Soft-RoCE drops it in the IP layer. Such a program may work until another process "
    "on the host leaves the group.\n\n"
    "It is raised where a QP is attached while the kernel's lists, which `mcscope run` and `mcscope "
    "capture` both read, lack the group. If nothing went missing, it is a warning.\n\n"
    "Join through rdma_cm, or keep a UDP socket with IP_ADD_MEMBERSHIP on the RoCE netdev."};

inline constexpr FindingKind kQkeyMismatch{
    "qkey-mismatch", Stage::host, Severity::error, "The packets' Q_Key is not the QP's",
    "A UD QP silently drops packets whose Q_Key differs from its own. rdma_cm's UDP port space uses "
    "0x01234567, IPoIB its broadcast group's, and programs that use verbs alone whatever they choose.\n\n"
    "It is proven where `mcscope run` recorded the QP's Q_Key and a capture or the sender's recording the "
    "packets'. Without packets, the QP's is compared with the join's answer. With only the port's "
    "qkey_viol_cntr, no QP can be named.\n\n"
    "Use the Q_Key of the join's answer in ibv_modify_qp and in each send. A Q_Key with its top bit set "
    "in a work request stands for the sending QP's own."};

inline constexpr FindingKind kPkeyMismatch{
    "pkey-mismatch", Stage::host, Severity::error, "The QP is in another partition than the packets",
    "A QP has one P_Key, chosen by pkey_index. It takes packets of that partition only, and two limited "
    "members do not hear each other. Index 0 is mostly the default partition, whichever the group is "
    "in.\n\n"
    "It is proven where the QP's P_Key and the packets' or the sending QP's were recorded. Without "
    "packets, the QP's is compared with the group's. With only the port's bad_pkey_cntr, no QP can be "
    "named.\n\n"
    "Find the partition's index with ibv_get_pkey_index, and make the senders or the receivers full "
    "members."};

inline constexpr FindingKind kReceiveQueueEmpty{
    "receive-queue-empty", Stage::host, Severity::error, "Messages came while the QP had no receive buffer",
    "UD has no flow control. A message that finds the receive queue empty is dropped, with no "
    "completion.\n\n"
    "The adapter fills buffers in order. `mcscope run` records when each was posted, so a missing message "
    "is put down to the queue if the next buffer was posted after it came, or never. That is proven with "
    "a capture of the port, and likely with the sender's times. mlx5's out_of_buffer alone is shared by "
    "the port's QPs, and names none.\n\n"
    "Post enough buffers for the longest pause of the polling thread at the highest rate, post them "
    "before attaching, and post each again as soon as it is polled."};

inline constexpr FindingKind kBufferTooSmall{
    "buffer-too-small", Stage::host, Severity::error,
    "The receive buffers have no room for the message and its GRH",
    "A UD receive begins with 40 bytes for the GRH, on RoCE too. A buffer as long as the message is 40 "
    "bytes short. The receive fails, and on most adapters the QP enters the error state, so that all "
    "later messages are lost as well.\n\n"
    "It is raised from a receive that completes with a length error, or from a missing message that is "
    "longer than the buffers that were posted.\n\n"
    "Make the buffers 40 bytes longer than the longest message, or give the GRH a scatter entry of its "
    "own."};

inline constexpr FindingKind kOverMtu{
    "over-mtu", Stage::host, Severity::error, "A message is longer than the port's MTU",
    "A UD message is one packet. A longer send fails, or as on Soft-RoCE completes without an error and "
    "never leaves. On RoCE the MTU is the largest of 256 to 4096 that fits the netdev's: 1024 for "
    "1500.\n\n"
    "It is raised from the sends that `mcscope run` recorded, and `count` is their number; or for a "
    "receiver whose port has a smaller MTU than the messages that it missed.\n\n"
    "Split the message, or raise the MTU on every port and switch of the group."};

inline constexpr FindingKind kOwnLoopback{
    "own-loopback", Stage::host, Severity::info, "A sender receives its own messages",
    "The adapter loops multicast back to the attached QPs of its own port, the sending QP among them. It "
    "is often intended, but a program that does not expect it sees its own messages as another's, and "
    "spends buffers on them.\n\n"
    "It is raised where a QP's completions hold what that QP sent.\n\n"
    "Create the QP with IBV_QP_CREATE_BLOCK_SELF_MCAST_LB, or join as a send-only member and do not "
    "attach."};

inline constexpr std::array kHostKinds{&kQpNotAttached,  &kQpNotReady,   &kNoIpMembership,
                                       &kQkeyMismatch,   &kPkeyMismatch, &kReceiveQueueEmpty,
                                       &kBufferTooSmall, &kOverMtu,      &kOwnLoopback};

}  // namespace mcscope::analyzer
