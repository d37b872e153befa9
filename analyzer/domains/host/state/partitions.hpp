// Ports that are in one partition, and still do not hear each other.
#pragma once

#include "analyzer/core/fabric.hpp"

namespace mcscope::analyzer::host {

// A port whose P_Key table holds a partition's key only without the bit of full membership.
struct LimitedMember {
  Gid gid;
  uint16_t pkey = 0;
  FrameRef table;
};

// The stream's sender, if it is a limited member of the group's partition.
std::optional<LimitedMember> limited_sender(const Analysis& analysis, const Stream& stream);
// The point's port, if it is a limited member too and nothing of the stream got past it.
std::optional<LimitedMember> limited_receiver(const Analysis& analysis, const Stream& stream,
                                              const LimitedMember& sender, PointId point);

}  // namespace mcscope::analyzer::host
