#pragma once

#include <array>

#include "analyzer/core/kinds.hpp"

namespace mcscope::analyzer {

inline constexpr FindingKind kSocketDrop{
    "socket-drop", Stage::host, Severity::error, "The kernel dropped datagrams at a UDP socket",
    "The datagrams reached the host, so its row in the ledger is complete, but the program never got "
    "them. Nearly always the socket's receive buffer was full because the program did not read in time. "
    "Each socket has a buffer of its own, so another program on the host may have got everything.\n\n"
    "`mcscope capture` reads every UDP socket's drop counter ten times a second. The count is the "
    "kernel's. For a socket that is bound to its group it is exact; one that is bound to any address also "
    "counts unicast and other groups on its port. If the host counted no overflow meanwhile, the finding "
    "is a warning: a socket filter and a bad checksum raise the same counter.\n\n"
    "Read faster, for example with recvmmsg on a thread that does nothing else. To ride out bursts, raise "
    "net.core.rmem_max and then set SO_RCVBUF: the kernel silently cuts the request to that limit."};

inline constexpr FindingKind kSenderDrop{
    "sender-drop", Stage::host, Severity::error,
    "The sender's netdev dropped datagrams instead of sending them",
    "A capture on the sender sees a datagram before the driver does, so it looks sent, yet it never left "
    "the host. IPoIB does this at the start of a stream: it must first join the group, and keeps only 3 "
    "packets while it waits for the subnet manager.\n\n"
    "It is recognised when messages reached no receiver, and the sender's tx_dropped rose at that time by "
    "at least their number. That counter covers all kinds of packets, so the cause is likely, not "
    "proven.\n\n"
    "On IPoIB, have the sender join the group, or send it a few datagrams that may be lost, before the "
    "first one that matters. Elsewhere check the link, the MTU and the driver's counters."};

inline constexpr std::array kSocketKinds{&kSocketDrop, &kSenderDrop};

}  // namespace mcscope::analyzer
