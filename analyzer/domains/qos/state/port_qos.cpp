#include "analyzer/domains/qos/state/port_qos.hpp"

#include <algorithm>
#include <set>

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

// Texts that may each be the port's. Where they disagree, nothing is known.
PortQos unite_pasted(const std::vector<PortQos>& texts) {
  PortQos united = unite(texts);
  for (const PortQos& text : texts) {
    if (text.lossless) united.disputed |= static_cast<uint8_t>(united.lossless.value_or(0) ^ *text.lossless);
  }
  united.borrowed = united.disputed != 0;
  return united;
}

template <class T>
T in_force(const History<T>& history, Time time) {
  const auto* change = history.near(time);
  return change != nullptr ? change->value : T{};
}

// The first source that answers a question settles it.
PortQos first_answers(std::initializer_list<const PortQos*> sources) {
  PortQos port_qos;
  for (const PortQos* source : sources) {
    if (!port_qos.lossless && source->lossless) {
      port_qos.lossless = source->lossless;
      port_qos.complete = source->complete;
      port_qos.borrowed = source->borrowed;
      port_qos.disputed = source->disputed;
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
  points_[seen.point].lldp[seen.packet.source_mac].set(seen.time, seen.at,
                                                       {std::move(port_qos), dcbx.willing});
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
  points_[seen.point].adapter.set(seen.time, seen.at, port_qos);
}

void PortQosTracker::add_pause(const Observation& seen, uint8_t priority) {
  PortQos& port_qos = points_[seen.point].pauses;
  if (port_qos.is_lossless(priority)) return;
  port_qos.lossless = port_qos.lossless.value_or(0) | 1U << priority;
  port_qos.lossless_evidence = {seen.at, "pauses for " + priorities_text(*port_qos.lossless)};
}

void PortQosTracker::add_pasted(PastedQos pasted, const TextInput& text) {
  const Origin& origin = *pasted.origin;
  const std::vector<std::string_view> words = words_of(origin.command);
  const auto option = std::ranges::find(words, "-i");
  const std::string netdev(
      option != words.end() && option + 1 != words.end() ? option[1].substr(0, option[1].find(';')) : "");
  const bool dated = origin.time && origin.time->zoned;
  // An output replaces an earlier one of the same port, but one command may have asked many ports.
  const bool same_command = pasted.origin == last_origin_ && !origin.command.empty();
  last_origin_ = pasted.origin;
  const PastedKey key{origin.host, netdev, dated && !origin.host.empty() ? 0 : text.input + 1,
                      same_command ? pasted_.size() : 0};
  const auto [entry, added] = pasted_.try_emplace(key);
  PastedPort& port = entry->second;
  if (added) {
    port.points = points_of(analysis_, origin, text.path);
    port.is_nobodys = port.points.empty();
    if (port.points.size() > 1 && !netdev.empty())
      std::erase_if(port.points,
                    [&](PointId point) { return !analysis_.points[point].port.starts_with(netdev); });
  }
  auto& changes = port.settings.changes;
  if (!dated) changes.clear();
  const Time time = dated ? origin.time.value_or(PastedTime{}).time : kAlways;
  changes.insert(std::ranges::upper_bound(changes, time, {}, &History<PortQos>::Change::time),
                 {time, {}, std::move(pasted.port_qos)});
}

PortQos PortQosTracker::AtPoint::announced(Time time) const {
  // A willing end ends up with the setting of one that is not.
  const bool all_willing =
      std::ranges::all_of(lldp, [&](const auto& entry) { return entry.second.near(time)->value.willing; });
  std::vector<PortQos> sources;
  for (const auto& [sender, history] : lldp) {
    const Announcement& announcement = history.near(time)->value;
    if (all_willing || !announcement.willing) sources.push_back(announcement.port_qos);
  }
  return unite(sources);
}

QosSettings PortQosTracker::settings_at(Time time) const {
  const PortQos declared = declared_in(analysis_.options);
  std::vector<PortQos> sources = {declared}, nobodys;
  std::vector<std::vector<PortQos>> pasted(points_.size());
  for (const auto& [key, port] : pasted_) {
    sources.push_back(in_force(port.settings, time));
    if (port.is_nobodys) nobodys.push_back(sources.back());
    for (const PointId point : port.points) pasted[point].push_back(sources.back());
  }
  for (const AtPoint& point : points_)
    sources.insert(sources.end(), {point.announced(time), in_force(point.adapter, time), point.pauses});
  QosSettings settings{time, unite(sources)};

  const PortQos anybodys = unite_pasted(nobodys);
  PortQos elsewhere = settings.network;
  elsewhere.borrowed = true;
  for (PointId id = 0; id < points_.size(); ++id) {
    const AtPoint& point = points_[id];
    // The adapter's own setting comes first: without PFC there, it ignores the switch's pauses.
    const PortQos adapter = in_force(point.adapter, time), own = unite_pasted(pasted[id]),
                  announced = point.announced(time);
    settings.ports.push_back(
        first_answers({&adapter, &own, &anybodys, &declared, &announced, &point.pauses, &elsewhere}));
    settings.ports.back().global_pause = in_force(point.global_pause, time);
    settings.network.global_pause |= settings.ports.back().global_pause;
  }
  return settings;
}

std::vector<QosSettings> PortQosTracker::settle() const {
  // A setting that flaps takes the same few values again and again.
  constexpr size_t kMostChanges = 256;
  std::set<Time> times;
  const auto add_changes = [&](const auto& history) {
    for (size_t index = 1; index < std::min(history.changes.size(), kMostChanges); ++index)
      times.insert(history.changes[index].time);
  };
  for (const auto& [key, port] : pasted_) add_changes(port.settings);
  for (const AtPoint& point : points_) {
    add_changes(point.adapter), add_changes(point.global_pause);
    for (const auto& [sender, history] : point.lldp) add_changes(history);
  }
  std::vector<QosSettings> settings = {settings_at(kAlways)};
  const size_t stride = times.size() / kMostChanges + 1;
  size_t left = times.size();
  for (const Time time : times) {
    if (--left % stride == 0) settings.push_back(settings_at(time));
  }
  return settings;
}

}  // namespace mcscope::analyzer
