#include "analyzer/diagnose/diagnose.hpp"

namespace mcscope::analyzer {

std::vector<Explanation> fabric_explanations() {
  return {
      {"join-rejected", "Join", "The SA refused a join",
       "The port is not a member, so the switches send it nothing. The kernel reports most refusals as "
       "status -22, and OpenSM logs ERR 1B11, 1B12, 1B14 or 1B1A.\n\n"
       "The reply only echoes the request, and MTU, rate, P_Key, Q_Key and a send-only join to an absent "
       "group all get status 0x0200. mcscope repeats the SM's checks on the group's record, the port's "
       "PortInfo and its P_Key table, and shows the two values that clash. Where the inputs lack those, the "
       "cause is `unknown`: a snapshot supplies them.\n\n"
       "A send-only join that fails because nobody listens is routine, and only `info`."},
      {"join-unanswered", "Join", "A join got no answer",
       "The port repeated its request without hearing a reply, or its host gave up.\n\n"
       "With the SM's side recorded too, mcscope says where it died: on the way to the SM, in the SM, or on "
       "the way back. If only the reply was lost, the SM holds the port as a member although the program saw "
       "a time-out. In the SM's capture alone, a request that comes again after its reply shows the same.\n\n"
       "Check that an SM is running (`sminfo`), that it is not overloaded, and the error counters on the "
       "links between."},
      {"mlid-exhausted", "Join", "The subnet has no MLID left",
       "Each group takes one multicast LID from a pool that the whole subnet shares, and that is as large as "
       "the smallest switch's multicast table. When it is empty, joins to existing groups still work, and "
       "every new group is refused with status 0x0100 (ERR 1B19).\n\n"
       "That status alone is not enough: mcscope also needs the pool's size and use, the highest MLID given "
       "out, or the log. It lists the ports and kinds of group that hold the pool. The finding's port is the "
       "one that holds most, unless the SM keeps more groups without any member.\n\n"
       "A program that joins through libibumad and dies never leaves, so its groups stay until the port goes "
       "down. With IPv6, each interface takes a solicited-node group unless `consolidate_ipv6_snm_req` is "
       "set."},
      {"port-group-limit", "Join", "One port gets no more groups while others do",
       "The SA refused this port for lack of resources, and then created a group for another port although "
       "no MLID had been freed. So the pool was not the limit.\n\n"
       "OpenSM has no limit per port. Look for one in a vendor's SM, or, for a virtual function, in the "
       "host's driver, which answers joins itself. A limit of the adapter shows as `attach-failed` instead."},
      {"shared-join-left", "Join", "One leave ended two joins",
       "The SA keeps one membership for each port, group and join state, and does not count joins. When two "
       "programs on a port join by themselves, the first leave cuts off both.\n\n"
       "mcscope raises this when two separate transactions joined in the same state and a leave followed. "
       "Retries of one transaction, and a new join after a time-out or a lost membership, do not count.\n\n"
       "Join through rdma_cm: the kernel counts its users and leaves with the last."},
      {"membership-lost", "Join", "The SM dropped a membership, and the port did not join again",
       "The SM forgets a port's memberships when the port's link goes down, and all memberships when it "
       "restarts. Old entries may stay in the switches, so packets can go on arriving until the tables are "
       "next written.\n\n"
       "A restart shows in SMInfo, in the ClientReregister bit, or in a new discovery that reuses "
       "transaction IDs. A leave that is refused, or a complete listing without the port, shows the loss "
       "too.\n\n"
       "IPoIB joins again by itself. Other programs must, on RDMA_CM_EVENT_MULTICAST_ERROR or "
       "IBV_EVENT_CLIENT_REREGISTER, and must use the new MLID."},
      {"group-deleted", "Join", "A group went with its last full member, and dropped the others",
       "Non-members and send-only non-members do not keep a group alive. When the last full member leaves, "
       "the SM deletes the group and drops them without telling them. Its MLID goes to the next new group, "
       "and the group may come back with another.\n\n"
       "Join as a full member or a send-only full member, or define the group in partitions.conf."},
      {"send-only-member", "Join", "A listening port joined only to send",
       "The port has a QP attached to the group, or is expected to receive it, but its join state is "
       "send-only. The fabric owes it no packets. OpenSM routes to such ports anyway, so this may work until "
       "the SM is changed.\n\n"
       "Join as a full member."},
      {"similar-group", "Join", "Sender and receiver are in near-equal groups",
       "One IP group maps to many MGIDs, each a group of its own. The partition's P_Key and the scope are "
       "part of the MGID, and rdma_cm's RDMA_PS_UDP uses signature 4001 or 6001 where IPoIB uses 401b or "
       "601b.\n\n"
       "mcscope raises this when a receiver's group has no sender, and a port that is not in it sends to an "
       "MGID that differs only in those fields.\n\n"
       "Bind both sides to the same partition's interface, and use RDMA_PS_IPOIB to talk to sockets."},
      {"mlid-stale", "Route", "An outdated MLID is in use",
       "Switches forward by MLID alone. A group that is deleted and created again, or rejoined after an SM "
       "restart, may get another MLID. A sender that keeps its old address handle then reaches another "
       "group's members, or nobody.\n\n"
       "mcscope compares each packet's DLID and each attach's MLID with the group's at that time.\n\n"
       "After each new join, make a new address handle and attach again."},
      {"mlid-shared", "Route", "Several groups share one MLID",
       "Switches forward by MLID alone, so each of these groups' packets go to the members of all. Adapters "
       "discard what no QP is attached to, but the links still carry it.\n\n"
       "For IPv6 solicited-node groups that is intended (`consolidate_ipv6_snm_req`), and only `info`. For "
       "other groups, look for MLID sharing in the SM's settings."},
      {"route-missing", "Route", "The switches' tables do not reach a member",
       "The SM holds the port as a member, but a switch on the way lacks the port that leads to it. The "
       "finding names that switch and port.\n\n"
       "mcscope follows the MLID's entries from each member to each receiving member. It takes them from the "
       "SM's MADs, a snapshot, or the text of `ibnetdiscover` and `dump_fts -M` with a list of members. A "
       "group with one member needs no entry, and a switch never sends a packet back where it came from: "
       "neither is a fault.\n\n"
       "Make the SM write the tables again, and look in its log for writes that failed."},
      {"route-loop", "Route", "The switches' tables hold a loop",
       "An MLID's entries must form a tree. In these, a packet can enter a switch twice, so members get "
       "extra copies, and a packet may circle until it is too old. The finding lists the ports around the "
       "loop.\n\n"
       "Loops come from entries that an earlier SM left, or from a rerouting that was cut short. Make the SM "
       "write the tables again."},
  };
}

}  // namespace mcscope::analyzer
