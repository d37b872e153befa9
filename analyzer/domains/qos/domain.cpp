#include <algorithm>

#include "analyzer/domains/qos/causes.hpp"
#include "analyzer/domains/qos/domain.hpp"
#include "analyzer/domains/qos/kinds.hpp"
#include "analyzer/domains/qos/state/backpressure.hpp"
#include "analyzer/domains/qos/state/flows.hpp"
#include "analyzer/domains/qos/state/port_qos.hpp"
#include "analyzer/domains/qos/text/formats.hpp"
#include "base/text.hpp"
#include "wire/events/host.hpp"
#include "wire/flow_control.hpp"

namespace mcscope::analyzer {
namespace {

using wire::CounterMeaning;

// Ages come from the file, and must not carry a time out of range.
Interval ending_at(Time time, Duration age) {
  return {time - std::clamp<Duration>(age, 0, 86'400 * kSecond), time};
}

template <class T>
void append_all(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

class QosDomain final : public Domain {
 public:
  explicit QosDomain(const Analysis& analysis)
      : analysis_(analysis), port_settings_(analysis), backpressure_(analysis), flows_(analysis) {}

  void read(const TextInput& text) override {
    Complaints& complaints = facts_.warnings;
    for (PastedQos& pasted : read_mlnx_qos(text, complaints))
      port_settings_.add_pasted(std::move(pasted), text);
    append_all(state_.gid_tables, read_show_gids(text, complaints));
    append_all(state_.partitions, read_partitions(text, complaints));
    append_all(state_.policy, read_qos_policy(text, complaints));
  }

  void observe(const Observation& seen) override {
    switch (seen.packet.kind) {
      case wire::Kind::pause: return observe_pause(seen);
      case wire::Kind::cnp: return backpressure_.add_cnp(seen);
      case wire::Kind::lldp: return port_settings_.add_lldp(seen);
      case wire::Kind::rdma_unicast: return flows_.add_unicast(seen);
      case wire::Kind::event: return observe_event(seen, *seen.event);
      default: return;
    }
  }

  DomainFacts settle(Memberships& /*members*/) override {
    state_.settings = port_settings_.settle();
    flows_.settle(state_);
    state_.backpressure = backpressure_.settle();
    add_transmit_waits(analysis_, state_);
    std::ranges::stable_sort(state_.backpressure, {},
                             [](const Backpressure& each) { return each.when.from; });
    add_to_timeline();
    facts_.state = &std::as_const(state_);
    return std::move(facts_);
  }

  void prepare_causes() override { storm_causes_.settle(analysis_); }

  Code cause_of_missing(const Misdelivery& message) const override { return storm_causes_.explain(message); }

  std::optional<uint8_t> priority_of(StreamId stream, PointId point) const override {
    return priority_at(state_, stream, point);
  }

  Conclusions diagnose() const override { return diagnose_qos(analysis_); }

  std::vector<Table> tables() const override { return qos_tables(analysis_); }
  void add_json(JsonWriter& report) const override { add_qos_json(analysis_, report); }

 private:
  void observe_pause(const Observation& seen) {
    const auto frame = wire::decode_pause(seen.packet.payload);
    if (!frame) return;
    if (frame->global) {
      port_settings_.set_global_pause(seen, true);
      return backpressure_.add_pause(seen, std::nullopt, frame->quanta[0].value_or(0));
    }
    for (uint8_t priority = 0; priority < kPriorities; ++priority) {
      const std::optional<uint16_t> quanta = frame->quanta[priority];
      if (!quanta) continue;
      if (*quanta != 0) port_settings_.add_pause(seen, priority);
      backpressure_.add_pause(seen, priority, *quanta);
    }
  }

  void observe_event(const Observation& seen, const wire::Event& event) {
    if (const auto counter = event.as<wire::NetdevCounter>()) {
      observe_counter(seen, counter->name, counter->rise, counter->age);
    } else if (const auto rdma = event.as<wire::RdmaCounter>()) {
      observe_counter(seen, rdma->name, rdma->rise, rdma->age);
    } else if (const auto dcb = event.as<wire::DcbState>()) {
      port_settings_.add_dcb(seen, *dcb);
    } else if (const auto link = event.as<wire::LinkSettings>()) {
      if (link->bits_per_second) backpressure_.set_link_speed(seen.point, *link->bits_per_second);
      if (link->global_pause) port_settings_.set_global_pause(seen, *link->global_pause);
    } else if (const auto port = event.as<wire::RdmaPort>(); port && port->bits_per_second != 0) {
      backpressure_.set_link_speed(seen.point, port->bits_per_second);
      state_.link_bits_per_second[seen.point] = port->bits_per_second;
    } else if (const auto handle = event.as<wire::AddressHandle>()) {
      flows_.add_handle(seen, *handle);
    } else if (const auto entry = event.as<wire::GidEntry>()) {
      observe_gid(seen, *entry);
    } else if (const auto listed = event.as<wire::TableListed>();
               listed && listed->table == wire::HostTable::gids) {
      gid_poll_interval_ = listed->interval;
    }
  }

  void observe_counter(const Observation& seen, const std::string& name, uint64_t rise, Duration age) {
    const auto meaning = rise == 0 ? std::nullopt : wire::meaning_of_counter(name);
    if (!meaning) return;
    if (meaning->kind <= CounterMeaning::Kind::link_error) return;  // loss is the link domain's
    if (meaning->priority) port_settings_.add_pause(seen, *meaning->priority);
    backpressure_.add_counter(seen, *meaning, rise, ending_at(seen.time, age));
  }

  void observe_gid(const Observation& seen, const wire::GidEntry& entry) {
    if (entry.present && entry.type == wire::GidType::infiniband) return;
    std::vector<GidTable>& tables = state_.gid_tables;
    const std::string port = printable(entry.device) + ":" + std::to_string(entry.port);
    auto table = std::ranges::find_if(
        tables, [&](const GidTable& each) { return each.point == seen.point && each.port == port; });
    if (table == tables.end()) table = tables.insert(table, {.point = seen.point, .port = port});

    const GidSlot now{.index = entry.index,
                      .gid = entry.gid,
                      .roce_v2 = entry.type == wire::GidType::roce_v2,
                      .netdev = printable(entry.netdev),
                      .vlan = entry.vlan,
                      .at = seen.at};
    const auto slot = std::ranges::lower_bound(table->slots, entry.index, {}, &GidSlot::index);
    if (slot == table->slots.end() || slot->index != entry.index) {
      if (entry.present) table->slots.insert(slot, now);
      return;
    }
    const bool same =
        entry.present && slot->gid == now.gid && slot->roce_v2 == now.roce_v2 && slot->vlan == now.vlan;
    if (slot->present && !same) {
      state_.gid_changes.push_back({static_cast<size_t>(table - tables.begin()), *slot,
                                    ending_at(seen.time, std::max(gid_poll_interval_, entry.age)), seen.at});
    }
    if (!entry.present) {
      slot->present = false;
    } else if (!same || !slot->present) {
      *slot = now;
    }
  }

  void add_to_timeline() {
    if (!analysis_.options.timeline) return;
    for (const Backpressure& pressure : state_.backpressure) {
      if (!pressure.storm) continue;
      facts_.timeline.push_back({.time = pressure.when.from,
                                 .kind = "pause",
                                 .text = "pause storm: " + backpressure_text(pressure),
                                 .point = pressure.point,
                                 .at = pressure.at});
    }
  }

  const Analysis& analysis_;
  QosState state_;
  PortQosTracker port_settings_;
  BackpressureTracker backpressure_;
  FlowTracker flows_;
  DomainFacts facts_;
  StormCauses storm_causes_;
  Duration gid_poll_interval_ = kSecond;
};

}  // namespace

const DomainType kQosDomain{make_domain<QosDomain>, kQosKinds, qos_text_format};

}  // namespace mcscope::analyzer
