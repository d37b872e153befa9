// The PIMv2 messages that start and stop a router's forwarding onto a link (RFC 7761 and RFC 3973).
#pragma once

#include <vector>

#include "wire/packet.hpp"

namespace mcscope::wire {

// One source of one group in a Join/Prune or Graft message.
struct PimRequest {
  Gid upstream;  // the router that is asked
  Gid group;
  Gid source;  // empty for all sources
  bool prune = false;
  bool shared_tree = false;  // it is about the source's packets that come by way of the rendezvous point
  Duration hold_time = 0;
};

// For Kind::pim. Empty for other messages; entries that were not captured whole are left out.
std::vector<PimRequest> parse_pim_requests(const Packet& packet);

}  // namespace mcscope::wire
