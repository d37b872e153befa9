#include "analyzer/track/qos/promises.hpp"

#include <algorithm>

#include "wire/flow_control.hpp"
#include "wire/text.hpp"

namespace mcscope::analyzer {
namespace {

void take_trust(Promise& promise, const Promise& from) {
  promise.trust = from.trust;
  promise.trust_evidence = from.trust_evidence;
  promise.dscp_priorities = from.dscp_priorities;
}

// Sources of equal standing: a priority that any of them protects is lossless, and a trust mode counts only
// if none of them contradicts it.
Promise unite(const std::vector<Promise>& sources) {
  Promise united;
  bool disputed = false;
  for (const Promise& source : sources) {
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
Promise first_answers(std::initializer_list<const Promise*> sources) {
  Promise promise;
  for (const Promise* source : sources) {
    if (!promise.lossless && source->lossless) {
      promise.lossless = source->lossless;
      promise.complete = source->complete;
      promise.borrowed = source->borrowed;
      promise.lossless_evidence = source->lossless_evidence;
    }
    if (promise.trust == Trust::unknown) take_trust(promise, *source);
  }
  return promise;
}

Promise declared_in(const Options& options) {
  if (options.lossless_priorities.empty()) return {};
  uint8_t mask = 0;
  for (const uint8_t priority : options.lossless_priorities)
    mask |= static_cast<uint8_t>(1U << priority % kPriorities);
  return {.lossless = mask,
          .complete = true,
          .lossless_evidence = {{}, "--lossless-priority: " + pfc_text(mask)}};
}

}  // namespace

void PromiseTracker::add_lldp(const Observation& seen) {
  wire::Dcbx dcbx = wire::decode_dcbx(seen.packet.payload);
  if (!dcbx.pfc && dcbx.dscp_priorities.empty()) return;
  const std::string sender = "LLDP from " + mac_text(seen.packet.source_mac);
  Promise promise{.lossless = dcbx.pfc, .complete = dcbx.pfc.has_value()};
  if (dcbx.pfc) promise.lossless_evidence = {seen.at, sender + ": " + pfc_text(*dcbx.pfc)};
  if (!dcbx.dscp_priorities.empty()) {
    promise.trust = Trust::dscp;
    promise.trust_evidence = {seen.at, sender + ": sorts by DSCP"};
    promise.dscp_priorities = std::move(dcbx.dscp_priorities);
  }
  points_[seen.point].lldp[seen.packet.source_mac] = {std::move(promise), dcbx.willing};
}

void PromiseTracker::add_dcb(const Observation& seen, const wire::DcbState& state) {
  const std::string netdev = printable(state.netdev);
  Promise promise{.lossless = state.pfc, .complete = state.pfc.has_value()};
  if (state.pfc) promise.lossless_evidence = {seen.at, netdev + ": " + pfc_text(*state.pfc)};
  for (size_t at = 0; at + 1 < state.dscp_priorities.size(); at += 2) {
    promise.dscp_priorities[state.dscp_priorities[at]] = state.dscp_priorities[at + 1] % kPriorities;
  }
  const bool by_dscp = !promise.dscp_priorities.empty();
  promise.trust = by_dscp ? Trust::dscp : Trust::pcp;
  promise.trust_evidence = {seen.at, netdev + (by_dscp ? ": trusts DSCP" : ": trusts PCP")};
  points_[seen.point].adapter = std::move(promise);
}

void PromiseTracker::add_pause(const Observation& seen, uint8_t priority) {
  Promise& promise = points_[seen.point].pauses;
  if (promise.is_lossless(priority)) return;
  promise.lossless = promise.lossless.value_or(0) | 1U << priority;
  promise.lossless_evidence = {seen.at, "pauses for " + priorities_text(*promise.lossless)};
}

Promise PromiseTracker::AtPoint::announced() const {
  // A willing end ends up with the setting of one that is not.
  const bool all_willing = std::ranges::all_of(lldp, [](const auto& entry) { return entry.second.willing; });
  std::vector<Promise> sources;
  for (const auto& [sender, announcement] : lldp) {
    if (all_willing || !announcement.willing) sources.push_back(announcement.promise);
  }
  return unite(sources);
}

void PromiseTracker::settle(const Options& options, QosState& state) const {
  const Promise declared = declared_in(options);
  const Promise pasted = unite(pasted_);
  std::vector<Promise> sources = {declared, pasted};
  for (const AtPoint& point : points_)
    sources.insert(sources.end(), {point.announced(), point.adapter, point.pauses});
  state.network = unite(sources);

  Promise elsewhere = state.network;
  elsewhere.borrowed = true;
  for (const AtPoint& point : points_) {
    // The adapter's own setting comes first: without PFC there, it ignores the switch's pauses.
    const Promise announced = point.announced();
    state.promises.push_back(
        first_answers({&point.adapter, &pasted, &declared, &announced, &point.pauses, &elsewhere}));
    state.promises.back().global_pause = point.global_pause;
    state.network.global_pause |= point.global_pause;
  }
}

}  // namespace mcscope::analyzer
