// Why one message did not reach a QP, or a port, by what is known of the hosts.
#pragma once

#include <set>

#include "analyzer/domains/host/domain.hpp"
#include "analyzer/domains/host/state/host.hpp"
#include "analyzer/domains/host/state/partitions.hpp"

namespace mcscope::analyzer::host {

class Causes {
 public:
  // The state is complete.
  Causes(const Analysis& analysis, const HostState& state);

  Code of_missing(const Misdelivery& message) const;
  Code of_duplicate(const Misdelivery& message) const;

 private:
  bool both_limited(const Misdelivery& message) const;
  Code at_port(const Misdelivery& message) const;
  Code at_qp(const Misdelivery& message, const QpState& qp) const;
  Code of_obstacle(const Misdelivery& message, const QpState& qp, bool ip_membership) const;
  Code of_keys(const Misdelivery& message, const QpState& qp) const;
  Code of_queue(const Misdelivery& message, const QpState& qp, const QueueState& queue) const;
  // How far the message's time may lie from when it was due at the QP.
  Duration slack(const Misdelivery& message) const;

  const Analysis& analysis_;
  const HostState& state_;
  std::multimap<std::pair<const QpState*, Gid>, const Obstacle*> by_qp_;
  std::multimap<std::pair<PointId, Gid>, Interval> without_ip_join_;
  // They never post a buffer: librdmacm attaches the QP of every full member, a sender's too.
  std::set<const QpState*> mere_senders_;
  std::map<const Stream*, LimitedMember> limited_senders_;
};

}  // namespace mcscope::analyzer::host
