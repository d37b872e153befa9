// An XDP program runs before any capture sees the packet, so its drops look like loss on the wire.
#pragma once

#include "analyzer/domains/socket/stack.hpp"

namespace mcscope::analyzer {

// `first` is the netdev's first record.
void note_xdp(const Observation& seen, const wire::ReceivingNetdev& netdev, bool first,
              std::vector<XdpProgram>& programs);
bool dropped_by_xdp(const HostStack& stack, const Misdelivery& message);
// In the driver, a program leaves no trace of what it drops. So the fabric is to blame only for what a port
// without one missed too.
bool may_be_dropped_by_xdp(const Analysis& analysis, const std::map<PointId, HostStack>& stacks,
                           const Misdelivery& message);
void report_xdp(const Analysis& analysis, PointId point, const HostStack& stack, Conclusions& out);

}  // namespace mcscope::analyzer
