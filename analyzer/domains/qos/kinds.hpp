#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kUntaggedPriority{
    "untagged-priority", Stage::priority, Severity::warning,
    "Frames carry no priority bits where a class is expected",
    "The 802.1p priority lives in the VLAN tag. A RoCE sender that uses the GID of the plain netdev sends "
    "no tag, whatever SL it asks for, so ports that trust PCP put its frames in priority 0 and drop them "
    "under congestion.\n\n"
    "It is raised for untagged multicast or unicast if a priority is lossless (by LLDP, PFC frames, the "
    "adapter's DCB settings, mlnx_qos or --lossless-priority), or if the same host also sends that group "
    "with a PCP. Under DSCP trust a tag is not needed, and it is not raised. With only a hint that a "
    "priority was meant, it is a note.\n\n"
    "Send with the GID index of a VLAN device and the SL of the lossless priority. With rdma_cm, bind to "
    "the VLAN's address. Given the host's GID table, from a capture or from show_gids, the finding names "
    "the index."};

inline constexpr FindingKind kLossyPriority{
    "lossy-priority", Stage::priority, Severity::warning, "Traffic is marked for a class without PFC",
    "The frames have a priority, by their PCP or under DSCP trust by their DSCP, but PFC protects another "
    "one; or it is off at this one port. An rdma_cm join leaves SL and traffic class at 0, so multicast "
    "is often lossy beside the same host's lossless unicast.\n\n"
    "The marking on the wire is set against what LLDP, PFC frames, the adapter's DCB settings, mlnx_qos "
    "or --lossless-priority say. It is proven only if the trust mode is known too.\n\n"
    "Set the SL (under PCP trust) or the traffic class (under DSCP trust) in the address handle, or turn "
    "on PFC for that priority on every port of the way."};

inline constexpr FindingKind kPriorityRewritten{
    "priority-rewritten", Stage::priority, Severity::warning, "The PCP, DSCP or SL changed on the way",
    "A switch port that does not trust a field, or a policy on it, overwrites the sender's marking. From "
    "there on the traffic is in another class.\n\n"
    "The markings of one stream or unicast flow are compared between the points, and with what the sender "
    "asked for. ECN marks do not count. A tag that is gone altogether is only a note unless it leaves a "
    "lossless class, as access ports remove tags and a capture on a VLAN device hides them.\n\n"
    "Check the trust mode and the QoS policy of the switch ports between the two points that the finding "
    "names."};

inline constexpr FindingKind kSlMismatch{
    "sl-mismatch", Stage::priority, Severity::warning,
    "A group, its packets and its partition's unicast paths differ in SL",
    "Multicast takes the SL of its group, which for IPoIB comes from partitions.conf. Unicast takes the "
    "SL of its PathRecord, which comes from the QoS policy. OpenSM does not reconcile the two, so a "
    "policy for a partition moves only its unicast. A P_Key rule applies to every protocol that asks for "
    "paths, not only to IPoIB.\n\n"
    "The groups' records are set beside the PathRecords, the packets and both files. It is a warning "
    "where the mismatch defeats a policy or a sender ignores its group's SL, and otherwise a note.\n\n"
    "Give the partition the same sl= in partitions.conf as in the policy, and restart the SM so that the "
    "groups are made anew. A program should make its address handle with the SL that the join returned."};

inline constexpr FindingKind kGidChanged{
    "gid-changed", Stage::priority, Severity::warning, "The GID index in use came to mean something else",
    "The kernel fills a RoCE port's GID table as addresses come and go. When an address or VLAN is "
    "removed or added again, an index can become empty, or hold another address, VLAN or RoCE version. A "
    "program with a fixed index then stops sending, or sends without its tag.\n\n"
    "It is raised if the recorded table changes at an index whose address was sending at that time.\n\n"
    "Look the index up by address, again on each IBV_EVENT_GID_CHANGE, or let rdma_cm choose it."};

inline constexpr FindingKind kPauseStorm{
    "pause-storm", Stage::priority, Severity::warning, "Pauses kept a class standing still",
    "Short pauses are how a lossless class works. In a storm they do not let up: everything in that class "
    "waits, the pauses spread to other ports, and watchdogs or full queues then drop packets.\n\n"
    "It is raised if a class is paused for at least half of the time and for 100 ms in all, by pause "
    "frames or by the adapter's pause duration counters, or if the adapter's own watchdog fired. Messages "
    "that go missing during a storm on their priority are counted under it.\n\n"
    "A host that sends the pauses is not emptying its buffers. For one that receives them, follow the "
    "switches' pause counters to where they begin. Turn on the switches' PFC watchdog."};

inline constexpr FindingKind kSenderNotAttached{
    "sender-not-attached", Stage::speed, Severity::warning,
    "The sender is slow unless its own port receives the group",
    "An adapter loops each multicast send back to its own port. Some, such as the InfiniHost III, are "
    "much slower when no QP there takes the copy; attaching a QP does not help until its queue is drained "
    "too.\n\n"
    "The sender's throughput is cut into phases by who is attached where, and who completes receives. It "
    "is raised if a steady phase with a draining QP on the sender's port is at least 1.5 times as fast as "
    "every one without. That takes `mcscope run` on the sender and the local receiver. It is a "
    "correlation, so never proven.\n\n"
    "Attach a QP on the sending port, and keep receives posted and polled on it."};

inline constexpr FindingKind kReplicationBackpressure{
    "replication-backpressure", Stage::speed, Severity::warning,
    "The sender slows as receivers are added, or as the fabric pushes back",
    "A lossless fabric does not drop a copy that it cannot deliver yet: it makes the sender wait. The "
    "slowest receiver or link, or an adapter that copies to many QPs, sets the pace for all.\n\n"
    "It is raised if steady throughput falls by a fifth or more as receivers are added and does not "
    "recover, or while pauses, CNPs or PortXmitWait hold up the sender's port. It counts what was sent, "
    "so loss does not raise it, and nor does a program that always sends slowly. It is a correlation, so "
    "never proven.\n\n"
    "Find the port that waits with `mcscope snapshot --counters`. Serve the receivers of one host from "
    "one QP, and move slow receivers to a group of their own."};

inline constexpr FindingKind kGroupRateLimit{
    "group-rate-limit", Stage::speed, Severity::warning, "Throughput sits at the group's rate",
    "An InfiniBand group has a rate, 10 Gb/s unless partitions.conf says otherwise, and senders pace "
    "themselves to it however fast their links are.\n\n"
    "It is raised if a sender's top steady throughput, headers included, is within a few percent of that "
    "rate, unless its link is known to be no faster.\n\n"
    "Raise rate= for the partition or the group, and restart the SM. Ports slower than the new rate can "
    "no longer join."};

inline constexpr std::array kQosKinds{
    &kUntaggedPriority, &kLossyPriority,     &kPriorityRewritten,       &kSlMismatch,    &kGidChanged,
    &kPauseStorm,       &kSenderNotAttached, &kReplicationBackpressure, &kGroupRateLimit};

}  // namespace mcscope::analyzer
