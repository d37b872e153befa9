#include "analyzer/domains/qos/state/port_qos.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "wire/flow_control.hpp"

namespace mcscope::analyzer {
namespace {

void take_trust(PortQos& port_qos, const PortQos& from) {
  port_qos.trust = from.trust;
  port_qos.trust_evidence = from.trust_evidence;
  port_qos.dscp_priorities = from.dscp_priorities;
}

// Sources of equal standing: a priority that any of them protects is lossless, and a trust mode counts only
// if none of them contradicts it.
PortQos unite(const std::vector<PortQos>& sources) {
  PortQos united;
  bool disputed = false;
  for (const PortQos& source : sources) {
    if (source.lossless) {
      if (!united.has_lossless_class()) united.lossless_evidence = source.lossless_evidence;
      united.lossless = united.lossless.value_or(0) | *source.lossless;
      united.complete |= source.complete;
    }
    if (source.trust == Trust::unknown) continue;
    disputed |= united.trust != Trust::unknown && united.trust != source.trust;
    take_trust(united, source);
  }
  if (disputed) take_trust(united, {});
  return united;
}

// The first source that answers a question settles it.
PortQos first_answers(std::initializer_list<const PortQos*> sources) {
  PortQos port_qos;
  for (const PortQos* source : sources) {
    if (!port_qos.lossless && source->lossless) {
      port_qos.lossless = source->lossless;
      port_qos.complete = source->complete;
      port_qos.borrowed = source->borrowed;
      port_qos.lossless_evidence = source->lossless_evidence;
    }
    if (port_qos.trust == Trust::unknown) take_trust(port_qos, *source);
  }
  return port_qos;
}

PortQos declared_in(const Options& options) {
  if (options.lossless_priorities.empty()) return {};
  uint8_t mask = 0;
  for (const uint8_t priority : options.lossless_priorities)
    mask |= static_cast<uint8_t>(1U << priority % kPriorities);
  return {.lossless = mask,
          .complete = true,
          .lossless_evidence = {{}, "--lossless-priority: " + pfc_text(mask)}};
}

}  // namespace

void PortQosTracker::add_lldp(const Observation& seen) {
  wire::Dcbx dcbx = wire::decode_dcbx(seen.packet.payload);
  if (!dcbx.pfc && dcbx.dscp_priorities.empty()) return;
  const std::string sender = "LLDP from " + mac_text(seen.packet.source_mac);
  PortQos port_qos{.lossless = dcbx.pfc, .complete = dcbx.pfc.has_value()};
  if (dcbx.pfc) port_qos.lossless_evidence = {seen.at, sender + ": " + pfc_text(*dcbx.pfc)};
  if (!dcbx.dscp_priorities.empty()) {
    port_qos.trust = Trust::dscp;
    port_qos.trust_evidence = {seen.at, sender + ": sorts by DSCP"};
    port_qos.dscp_priorities = std::move(dcbx.dscp_priorities);
  }
  points_[seen.point].lldp[seen.packet.source_mac] = {std::move(port_qos), dcbx.willing};
}

void PortQosTracker::add_dcb(const Observation& seen, const wire::DcbState& state) {
  const std::string netdev = printable(state.netdev);
  PortQos port_qos{.lossless = state.pfc, .complete = state.pfc.has_value()};
  if (state.pfc) port_qos.lossless_evidence = {seen.at, netdev + ": " + pfc_text(*state.pfc)};
  for (size_t at = 0; at + 1 < state.dscp_priorities.size(); at += 2) {
    port_qos.dscp_priorities[state.dscp_priorities[at]] = state.dscp_priorities[at + 1] % kPriorities;
  }
  const bool by_dscp = !port_qos.dscp_priorities.empty();
  port_qos.trust = by_dscp ? Trust::dscp : Trust::pcp;
  port_qos.trust_evidence = {seen.at, netdev + (by_dscp ? ": trusts DSCP" : ": trusts PCP")};
  points_[seen.point].adapter = std::move(port_qos);
}

void PortQosTracker::add_pause(const Observation& seen, uint8_t priority) {
  PortQos& port_qos = points_[seen.point].pauses;
  if (port_qos.is_lossless(priority)) return;
  port_qos.lossless = port_qos.lossless.value_or(0) | 1U << priority;
  port_qos.lossless_evidence = {seen.at, "pauses for " + priorities_text(*port_qos.lossless)};
}

PortQos PortQosTracker::AtPoint::announced() const {
  // A willing end ends up with the setting of one that is not.
  const bool all_willing = std::ranges::all_of(lldp, [](const auto& entry) { return entry.second.willing; });
  std::vector<PortQos> sources;
  for (const auto& [sender, announcement] : lldp) {
    if (all_willing || !announcement.willing) sources.push_back(announcement.port_qos);
  }
  return unite(sources);
}

void PortQosTracker::settle(const Options& options, QosState& state) const {
  const PortQos declared = declared_in(options);
  const PortQos pasted = unite(pasted_);
  std::vector<PortQos> sources = {declared, pasted};
  for (const AtPoint& point : points_)
    sources.insert(sources.end(), {point.announced(), point.adapter, point.pauses});
  state.network = unite(sources);

  PortQos elsewhere = state.network;
  elsewhere.borrowed = true;
  for (const AtPoint& point : points_) {
    // The adapter's own setting comes first: without PFC there, it ignores the switch's pauses.
    const PortQos announced = point.announced();
    state.port_settings.push_back(
        first_answers({&point.adapter, &pasted, &declared, &announced, &point.pauses, &elsewhere}));
    state.port_settings.back().global_pause = point.global_pause;
    state.network.global_pause |= point.global_pause;
  }
}

}  // namespace mcscope::analyzer
