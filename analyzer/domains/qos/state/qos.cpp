#include "analyzer/domains/qos/state/qos.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace mcscope::analyzer {

std::string priorities_text(uint8_t mask) {
  std::vector<std::string> numbers;
  for (uint8_t priority = 0; priority < kPriorities; ++priority) {
    if ((mask >> priority & 1) != 0) numbers.push_back(std::to_string(priority));
  }
  return (numbers.size() == 1 ? "priority " : "priorities ") + listed(numbers, kPriorities);
}

std::string pfc_text(uint8_t mask) {
  return mask == 0 ? "PFC is off" : "PFC is on for " + priorities_text(mask);
}

const GidSlot* GidTable::find(const Gid& gid, bool roce_v2) const {
  const GidSlot* found = nullptr;
  for (const GidSlot& slot : slots) {
    if (slot.gid == gid && slot.roce_v2 == roce_v2 && (found == nullptr || !found->present)) found = &slot;
  }
  return found;
}

bool PolicyRule::names(uint16_t pkey) const {
  return std::ranges::any_of(pkeys,
                             [&](const auto& range) { return range.first <= pkey && pkey <= range.second; });
}

size_t QosState::settings_at(Time time) const {
  const auto after = std::upper_bound(settings.begin() + 1, settings.end(), time,
                                      [](Time at, const QosSettings& each) { return at < each.from; });
  return static_cast<size_t>(after - settings.begin()) - 1;
}

std::vector<Flow> QosState::by_flow() const {
  std::vector<Flow> pieces;
  for (auto from = flows.begin(); from != flows.end();) {
    const auto to =
        std::find_if(from, flows.end(), [&](const FlowPriority& entry) { return entry.flow != from->flow; });
    pieces.emplace_back(from, to);
    from = to;
  }
  return pieces;
}

const GidTable* QosState::gid_table_of(const FlowPriority& flow) const {
  for (const GidTable& table : gid_tables) {
    if (std::ranges::count(table.slots, flow.source, &GidSlot::gid) != 0) return &table;
  }
  return nullptr;
}

std::string marking_text(const FlowPriority& flow) {
  const Marking& marking = flow.seen.marking;
  std::string text;
  const auto add = [&](std::string_view name, unsigned value) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, value);
  };
  if (flow.untagged) text = "untagged";
  if (marking.vlan) add("VLAN", *marking.vlan);
  if (marking.vlan && marking.pcp) add("PCP", *marking.pcp);
  if (marking.traffic_class && marking.transport != wire::Transport::infiniband) {
    add("DSCP", *marking.traffic_class >> 2);
  }
  if (marking.sl) add("SL", *marking.sl);
  if (marking.vl) add("VL", *marking.vl);
  return text;
}

std::string backpressure_text(const Backpressure& pressure) {
  const std::string length = duration_text(pressure.when.to - pressure.when.from);
  const bool sent = pressure.direction == wire::Direction::out;
  const bool received = pressure.direction == wire::Direction::in;
  if (pressure.kind == Backpressure::Kind::xmit_wait) {
    return fmt::format("PortXmitWait of {} rose by {} in {}", pressure.port, grouped(pressure.count), length);
  }
  if (pressure.kind == Backpressure::Kind::cnp) {
    return fmt::format("{} {} {} in {}", pressure.port,
                       sent       ? "sent"
                       : received ? "received"
                                  : "saw",
                       counted(pressure.count, "CNP"), length);
  }
  std::string text = pressure.port + (sent       ? " paused its neighbour"
                                      : received ? " was paused"
                                                 : "'s link was paused");
  if (pressure.priority) text += fmt::format(" on priority {}", *pressure.priority);
  if (pressure.stalled) return fmt::format("{} for {} of {}", text, duration_text(*pressure.stalled), length);
  if (pressure.count == 0) return text + " until the adapter's watchdog stepped in";
  return fmt::format("{} by {} in {}", text, counted(pressure.count, "frame"), length);
}

std::string throughput_text(double bytes_per_second) {
  constexpr std::string_view kUnits[] = {"B/s", "kB/s", "MB/s", "GB/s"};
  size_t unit = 0;
  for (; bytes_per_second >= 999.5 && unit + 1 < std::size(kUnits); ++unit) bytes_per_second /= 1000;
  return fmt::format("{:.3g} {}", bytes_per_second, kUnits[unit]);
}

}  // namespace mcscope::analyzer
