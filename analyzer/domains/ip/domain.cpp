#include "analyzer/domains/ip/domain.hpp"

#include "analyzer/domains/ip/findings.hpp"
#include "analyzer/domains/ip/fragments.hpp"
#include "analyzer/domains/ip/kinds.hpp"
#include "analyzer/domains/ip/listeners.hpp"
#include "analyzer/domains/ip/routers.hpp"

namespace mcscope::analyzer {
namespace {

class IpDomain final : public Domain {
 public:
  explicit IpDomain(const Analysis& analysis)
      : analysis_(analysis), listeners_(analysis, signalling_), cuts_(analysis, signalling_, neighbours_) {}

  void observe(const Observation& seen) override {
    neighbours_.observe(seen);
    const wire::Packet& packet = seen.packet;
    if (packet.kind == wire::Kind::igmp || packet.kind == wire::Kind::mld) listeners_.observe(seen);
    if (const auto join = seen.event != nullptr ? seen.event->as<wire::GroupJoin>() : std::nullopt)
      listeners_.note_table(seen, *join);
    if (packet.kind != wire::Kind::pim) return;
    signalling_.routers[{seen.point, packet.source}] = packet.source_mac;
    for (const wire::PimRequest& request : wire::parse_pim_requests(packet))
      signalling_.pim[{seen.point, request.group}].push_back({{seen.time, seen.at}, packet.source, request});
  }

  std::vector<AddressClaim> identify() const override { return neighbours_.identify(analysis_); }

  DomainFacts settle(Memberships& members) override {
    routers_.emplace(analysis_, signalling_, neighbours_);
    fragments_.emplace(analysis_, neighbours_);
    return listeners_.settle(neighbours_, members);
  }

  Code cause_of_missing(const Misdelivery& message) const override {
    const PointId point = analysis_.places[message.place].point;
    if (message.reached_port == true || !message.on_any_wire || message.stream.sender_point == point)
      return {};
    if (const Code cause = fragments_->cause_of_missing(message); !cause.empty()) return cause;
    if (!ip::is_switched_as_ip(message.stream)) return {};
    if (routers_->ran_out_of_hops(message)) return kTtlExpired;
    // Where nothing ever came, no moment stands out as the start.
    const Time first = message.between.from == kAlways ? message.time : message.since;
    const auto cut = cuts_.explain(ip::gap_of(message.stream, point, first, message.unseen, message.between));
    return cut ? cut->code : Code{};
  }

  Code cause_of_duplicate(const Misdelivery& message) const override {
    return ip::is_switched_as_ip(message.stream) && routers_->came_from_two(message) ? kTwoForwarders
                                                                                     : Code{};
  }

  Conclusions diagnose() const override {
    Conclusions out{.coverage = listeners_.coverage()};
    ip::diagnose_cuts(analysis_, signalling_, cuts_, out);
    routers_->diagnose(out);
    fragments_->diagnose(out);
    return out;
  }

 private:
  const Analysis& analysis_;
  ip::Signalling signalling_;
  ip::Neighbours neighbours_;
  ip::Listeners listeners_;
  ip::Cuts cuts_;
  std::optional<ip::Routers> routers_;
  std::optional<ip::Fragments> fragments_;
};

}  // namespace

const DomainType kIpDomain{make_domain<IpDomain>, kIpKinds};

}  // namespace mcscope::analyzer
