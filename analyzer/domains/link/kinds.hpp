#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kLinkErrors{
    "link-errors", Stage::wire, Severity::warning, "A port counts errors or discards",
    "A port counts the packets that arrive damaged, the times that its link retrains or goes down, and the "
    "packets that it discards because its neighbour does not take them in time.\n\n"
    "Two readings show what is new, and with their times a rate. One reading is of unknown age, so it is "
    "only possible, and the small counts that any fabric has raise nothing. InfiniBand's counters stop at "
    "their maximum; a full one is given as \"at least\". Where captures show that the multicast arrived, "
    "this is only a note. Where they show loss on that way, the counter is evidence in the fabric-loss "
    "incident instead.\n\n"
    "For errors, clean, reseat or replace the cable. For discards, look for congestion or a stalled "
    "receiver behind the port."};

inline constexpr FindingKind kSlowLink{
    "slow-link", Stage::wire, Severity::warning, "A link runs below its width, its speed or a group's rate",
    "An InfiniBand link with a bad lane comes up narrower or slower instead of failing. The SA refuses a "
    "port any group whose rate is above its link's. If that is the broadcast group, IPoIB stays down.\n\n"
    "It is raised for a link that is narrower than 4x or slower than both of its ends could be, for a 1x "
    "link among wider ones, and for a link below the rate of a group that needs it. An older adapter or a "
    "split port at its own best raises nothing. If the inputs show the refused join too, the link is given "
    "as its reason.\n\n"
    "Reseat or replace the cable, and reset the port with ibportstate. If the link is as fast as it can "
    "be, lower rate= in partitions.conf and restart the SM."};

inline constexpr FindingKind kAdapterDrop{
    "adapter-drop", Stage::host, Severity::error,
    "The adapter discarded packets before any capture could see them",
    "A port that has no buffer for a packet drops it and counts it: rx_discards_phy or rx_prioN_discards "
    "on mlx5, and for UDP also rx_out_of_buffer. A sender's port counts what it could not send in "
    "tx_discards_phy or PortXmitDiscards.\n\n"
    "Missing messages are blamed on the adapter if such a counter rose while they were sent, and by about "
    "as many as went missing. Counters cover all of a port's traffic and name no packet, so this is never "
    "proven. A rise with no missing message to match is a warning, or only a note where the ledger shows "
    "that the multicast arrived.\n\n"
    "Put the traffic in a class with PFC, so that the port can pause its neighbour. Check the adapter's "
    "PCIe width and speed (lspci -vv) and its NUMA node. For rx_out_of_buffer, enlarge the ring with "
    "ethtool -G."};

inline constexpr std::array kLinkKinds{&kLinkErrors, &kSlowLink, &kAdapterDrop};

}  // namespace mcscope::analyzer
