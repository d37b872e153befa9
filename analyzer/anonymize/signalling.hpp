// The messages by which hosts, switches and routers speak of groups and links, made anew.
#pragma once

#include "analyzer/anonymize/aliases.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer::anonymize {

struct Signal {
  Buffer held;
  bool cut = false;  // the rest is not understood, or was not captured
};

// For IGMP, MLD, PIM, LLDP and MAC control.
Signal signal_like(const wire::Packet& packet, Aliases& aliases);

}  // namespace mcscope::analyzer::anonymize
