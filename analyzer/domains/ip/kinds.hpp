#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kQuerierAbsent{
    "querier-absent", Stage::wire, Severity::error, "A membership expired because nobody sent queries",
    "A snooping switch forgets a member unless it reports again, and hosts report again only when a "
    "querier asks. Without queries the traffic stops some minutes after the join (260 s by default), and "
    "comes back when the program restarts.\n\n"
    "It is raised when traffic stops after the last report has run out and no general query was seen in "
    "time. The interval is taken from the queries in the capture. One capture is enough, if a steady feed "
    "stops just then.\n\n"
    "Enable an IGMP or MLD querier on that VLAN, or turn snooping off."};

inline constexpr FindingKind kSnoopingLeave{
    "snooping-leave", Stage::join, Severity::error, "Another host's leave cut this member off",
    "A snooping switch keeps one membership for each port. With fast leave it ends that at the first leave, "
    "without asking who else is there. So where hosts share a port, behind a plain switch or a hypervisor, "
    "one host's leave cuts off the others until they report again.\n\n"
    "It is raised when a member's traffic stops within 5 s of another host's leave, and comes back only "
    "with the member's next report.\n\n"
    "Turn off fast leave (also called immediate leave) on that port, and give the VLAN a querier."};

inline constexpr FindingKind kQueriesUnanswered{
    "queries-unanswered", Stage::join, Severity::error, "A host stopped answering queries and was pruned",
    "A member must answer the querier, or the switch forgets it after about two query intervals. The "
    "program notices nothing but silence, as its host still holds the membership.\n\n"
    "It is raised when general queries go on, the host neither answers them nor leaves, and its traffic "
    "stops as its last report runs out.\n\n"
    "Let IGMP, or for IPv6 MLD, pass the host's firewall in both directions. A strict rp_filter also drops "
    "the queries of a querier to which the host has no route on that interface."};

inline constexpr FindingKind kPimPruned{
    "pim-pruned", Stage::route, Severity::error, "A router pruned the group although a member wanted it",
    "A PIM router that believes nobody wants a group asks its upstream neighbour to stop. Unless another "
    "router overrides that with a join, the neighbour stops within about 3 s.\n\n"
    "It is raised when a member's traffic stops within 5 s of a prune of its group and source, sent to "
    "the router that forwarded it, and comes back only with a join. The capture must be on the link "
    "where the prune is sent.\n\n"
    "Check on those routers that they hold the host's membership, and which of them is the link's "
    "designated router."};

inline constexpr FindingKind kTwoForwarders{
    "two-forwarders", Stage::route, Severity::error, "Two routers forward the group onto one link",
    "Each message arrives once from each router. PIM routers settle this at once with an assert, so it "
    "lasts only where they do not hear each other, or where a route is static.\n\n"
    "It is raised for duplicates that come while two source MACs carry the same stream. A router that "
    "merely takes over from another does not raise it.\n\n"
    "Make both routers PIM neighbours on that link, or remove one's static route."};

inline constexpr FindingKind kTtlExpired{
    "ttl-expired", Stage::wire, Severity::error, "The hop limit is too low to reach the receiver",
    "Each router takes one from a packet's TTL, or hop limit in IPv6, and drops it at zero without a word. "
    "A socket sends multicast with 1 unless the program says otherwise, so it stays on the sender's link.\n\n"
    "It is raised when a member misses messages whose hop limit is no more than the routers between the "
    "two hosts. Those are counted from other packets between them; different subnets or queriers show "
    "that there is at least one.\n\n"
    "Set IP_MULTICAST_TTL or IPV6_MULTICAST_HOPS in the sender, or hop_limit in a verbs address handle."};

inline constexpr std::array kIpKinds{&kQuerierAbsent, &kSnoopingLeave, &kQueriesUnanswered,
                                     &kPimPruned,     &kTwoForwarders, &kTtlExpired};

}  // namespace mcscope::analyzer
