// An XDP program runs before any capture sees the packet, so its drops look like loss on the wire.
#pragma once

#include "analyzer/domains/socket/stack.hpp"

namespace mcscope::analyzer {

bool dropped_by_xdp(const HostStack& stack, const Misdelivery& message);
void report_xdp(const Analysis& analysis, PointId point, const HostStack& stack, Conclusions& out);

}  // namespace mcscope::analyzer
