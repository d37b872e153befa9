#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kSmAbsent{
    "sm-absent", Stage::join, Severity::error, "No subnet manager serves the joins",
    "The switches keep their tables when the SM dies, so running feeds go on. But no port can join or leave "
    "a group, and IPoIB cannot begin to send to one.\n\n"
    "mcscope raises this when a request to the SA comes back with status 0x000c, which is the answer of the "
    "kernel on the SM's host when nothing listens there. That kernel does not answer a leave, so this is "
    "also raised when only leaves reach the SM's port and the SM stays silent, and when a port's link is up "
    "and the port stays in the state INIT. An SM that was back within seconds, and cost nothing, is only "
    "`info`.\n\n"
    "Start the SM, and read in its log why it stopped. Run a standby SM on another host."};

inline constexpr FindingKind kSharedJoinLeft{
    "shared-join-left", Stage::join, Severity::warning, "One leave ended two joins",
    "The SA keeps one membership for each port, group and join state, and does not count joins. When two "
    "programs on a port join by themselves, the first leave cuts off both.\n\n"
    "mcscope raises this when two separate transactions joined in the same state and a leave followed. "
    "Retries of one transaction, and a new join after a time-out or a lost membership, do not count.\n\n"
    "Join through rdma_cm: the kernel counts its users and leaves with the last."};

inline constexpr FindingKind kGroupDeleted{
    "group-deleted", Stage::join, Severity::warning,
    "A group went with its last full member, and dropped the others",
    "Non-members and send-only non-members do not keep a group alive. When the last full member leaves, "
    "the SM deletes the group and drops them without telling them. Its MLID goes to the next new group, "
    "and the group may come back with another.\n\n"
    "Join as a full member or a send-only full member, or define the group in partitions.conf."};

inline constexpr FindingKind kSendOnlyMember{
    "send-only-member", Stage::join, Severity::warning, "A listening port joined only to send",
    "The port has a QP attached to the group, or is expected to receive it, but its join state is "
    "send-only. The fabric owes it no packets. OpenSM routes to such ports anyway, so this may work until "
    "the SM is changed.\n\n"
    "Join as a full member."};

inline constexpr FindingKind kSimilarGroup{
    "similar-group", Stage::join, Severity::warning, "Sender and receiver are in near-equal groups",
    "One IP group maps to many MGIDs, each a group of its own. The partition's P_Key and the scope are "
    "part of the MGID, and rdma_cm's RDMA_PS_UDP uses signature 4001 or 6001 where IPoIB uses 401b or "
    "601b.\n\n"
    "mcscope raises this when a receiver's group has no sender, and a port that is not in it sends to an "
    "MGID that differs only in those fields.\n\n"
    "Bind both sides to the same partition's interface, and use RDMA_PS_IPOIB to talk to sockets."};

inline constexpr FindingKind kMlidStale{
    "mlid-stale", Stage::route, Severity::error, "An outdated MLID is in use",
    "Switches forward by MLID alone. A group that is deleted and created again, or rejoined after an SM "
    "restart, may get another MLID. A sender that keeps its old address handle then reaches another "
    "group's members, or nobody.\n\n"
    "mcscope compares each packet's DLID and each attach's MLID with the group's at that time.\n\n"
    "After each new join, make a new address handle and attach again."};

inline constexpr FindingKind kMlidShared{
    "mlid-shared", Stage::route, Severity::info, "Several groups share one MLID",
    "Switches forward by MLID alone, so each of these groups' packets go to the members of all. Adapters "
    "discard what no QP is attached to, but the links still carry it.\n\n"
    "For IPv6 solicited-node groups that is intended (`consolidate_ipv6_snm_req`), and only `info`. For "
    "other groups, look for MLID sharing in the SM's settings."};

inline constexpr FindingKind kRouteMissing{
    "route-missing", Stage::route, Severity::error, "The switches' tables do not reach a member",
    "The SM holds the port as a member, but a switch on the way lacks the port that leads to it. The "
    "finding names that switch and port.\n\n"
    "mcscope follows the MLID's entries from each member to each receiving member. It takes them from the "
    "SM's MADs, a snapshot, or the text of `ibnetdiscover` and `dump_fts -M` with a list of members. A "
    "group with one member needs no entry, and a switch never sends a packet back where it came from: "
    "neither is a fault.\n\n"
    "Make the SM write the tables again, and look in its log for writes that failed."};

inline constexpr FindingKind kRouteLoop{
    "route-loop", Stage::route, Severity::error, "The switches' tables hold a loop",
    "An MLID's entries must form a tree. In these, a packet can enter a switch twice, so members get "
    "extra copies, and a packet may circle until it is too old. The finding lists the ports around the "
    "loop.\n\n"
    "Loops come from entries that an earlier SM left, or from a rerouting that was cut short. Make the SM "
    "write the tables again."};

inline constexpr std::array kSubnetKinds{&kSmAbsent,       &kSharedJoinLeft, &kGroupDeleted,
                                         &kSendOnlyMember, &kSimilarGroup,   &kMlidStale,
                                         &kMlidShared,     &kRouteMissing,   &kRouteLoop};

}  // namespace mcscope::analyzer
