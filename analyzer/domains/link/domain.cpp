#include "analyzer/domains/link/domain.hpp"

#include "analyzer/core/json_writer.hpp"
#include "analyzer/domains/link/causes.hpp"
#include "analyzer/domains/link/findings/diagnoses.hpp"
#include "analyzer/domains/link/kinds.hpp"
#include "analyzer/domains/link/state/counters.hpp"
#include "analyzer/domains/link/state/neighbours.hpp"
#include "base/text.hpp"
#include "wire/events/host.hpp"
#include "wire/events/qos.hpp"

namespace mcscope::analyzer {
namespace {

std::string counter_text_format(const TextInput& text) {
  PastedCounters counters;
  read_counters(text, counters);
  return listed({counters.formats.begin(), counters.formats.end()}, counters.formats.size());
}

class LinkDomain final : public Domain {
 public:
  explicit LinkDomain(const Analysis& analysis) : analysis_(analysis), counters_(analysis, state_) {}

  void read(const TextInput& text) override { read_counters(text, pasted_); }

  void observe(const Observation& seen) override {
    if (seen.packet.kind == wire::Kind::lldp) neighbours_.add_lldp(seen);
    if (seen.event == nullptr) return;
    if (const auto netdev = seen.event->as<wire::NetdevCounter>()) {
      counters_.add_tapped(seen, netdev->name, netdev->value, netdev->rise, netdev->age);
    } else if (const auto rdma = seen.event->as<wire::RdmaCounter>()) {
      counters_.add_tapped(seen, rdma->name, rdma->value, rdma->rise, rdma->age);
    }
  }

  DomainFacts settle(Memberships& /*members*/) override {
    counters_.settle(pasted_);
    state_.neighbours = neighbours_.settle(analysis_);
    return {.state = &std::as_const(state_), .warnings = std::move(pasted_.warnings)};
  }

  void prepare_causes() override { causes_.settle(analysis_); }
  Code cause_of_missing(const Misdelivery& message) const override { return causes_.explain(message); }

  Conclusions diagnose() const override {
    Conclusions out{.open_questions = pasted_.unread};
    diagnose_counters(analysis_, out);
    diagnose_slow_links(analysis_, out);
    const bool of_a_subnet = !pasted_.fabric.empty() || !pasted_.sweeps.empty();
    if (of_a_subnet && !analysis_.fabric && out.open_questions.empty() && is_text_alone(analysis_))
      out.open_questions.push_back(
          {"counters do not show whether joins and routes are right", std::string(kAskForSnapshot)});
    return out;
  }

  std::optional<Suspect> locate(const Incident& incident) const override {
    return locate_loss(analysis_, incident);
  }

  void add_json(JsonWriter& report) const override {
    report.begin_list("discards");
    for (const DropCount& count : state_.counts) {
      if (!count.is_new()) continue;
      report.add({{"port", state_.ports[count.port].name},
                  {"counter", count.counter},
                  {"from", count.when ? Json(rfc3339(count.when->from)) : Json()},
                  {"to", count.when ? Json(rfc3339(count.when->to)) : Json()},
                  {"rise", count.amount},
                  {"at_least", count.at_least}});
    }
  }

 private:
  const Analysis& analysis_;
  LinkState state_;
  PastedCounters pasted_;
  CounterTracker counters_;
  NeighbourTracker neighbours_;
  CountedCauses causes_;
};

}  // namespace

const DomainType kLinkDomain{make_domain<LinkDomain>, kLinkKinds, counter_text_format};

}  // namespace mcscope::analyzer
