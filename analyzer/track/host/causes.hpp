// Why one message did not reach a QP, or a port, by what is known of the hosts.
#pragma once

#include <set>

#include "analyzer/model/host.hpp"
#include "analyzer/track/tracker.hpp"

namespace mcscope::analyzer::host {

class Causes {
 public:
  // The state is complete.
  Causes(const Analysis& analysis, const HostState& state);

  Code of_missing(const Fate& fate) const;
  Code of_duplicate(const Fate& fate) const;

 private:
  Code at_port(const Fate& fate) const;
  Code at_qp(const Fate& fate, const QpState& qp) const;
  Code of_obstacle(const Fate& fate, const QpState& qp, bool ip_membership) const;
  Code of_keys(const Fate& fate, const QpState& qp) const;
  Code of_queue(const Fate& fate, const QpState& qp, const QueueState& queue) const;
  // How far the message's time may lie from when it was due at the QP.
  Duration slack(const Fate& fate) const;

  const Analysis& analysis_;
  const HostState& state_;
  std::multimap<std::pair<const QpState*, Gid>, const Obstacle*> by_qp_;
  std::multimap<std::pair<PointId, Gid>, Interval> without_ip_join_;
  // They never post a buffer: librdmacm attaches the QP of every full member, a sender's too.
  std::set<const QpState*> mere_senders_;
};

}  // namespace mcscope::analyzer::host
