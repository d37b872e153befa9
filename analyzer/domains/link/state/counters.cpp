#include "analyzer/domains/link/state/counters.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/link/state/ways.hpp"
#include "base/text.hpp"
#include "wire/counter_names.hpp"
#include "wire/mad/sysfs_counters.hpp"

namespace mcscope::analyzer {
namespace {

using wire::Direction;
using wire::mad::kCounterFields;
using DropKind = DropCount::Kind;

struct FabricCounter {
  std::string_view name;
  DropKind kind;
  Direction direction = Direction::in;
};

constexpr FabricCounter kFabricCounters[] = {
    {"SymbolErrorCounter", DropKind::symbol_errors},
    {"LinkErrorRecoveryCounter", DropKind::retrained},
    {"LocalLinkIntegrityErrors", DropKind::retrained},
    {"LinkDownedCounter", DropKind::went_down},
    {"PortRcvErrors", DropKind::damaged},
    {"PortXmitDiscards", DropKind::switch_discard, Direction::out},
    {"ExcessiveBufferOverrunErrors", DropKind::switch_discard},
    {"PortXmitConstraintErrors", DropKind::wrong_partition, Direction::out},
    {"PortRcvConstraintErrors", DropKind::wrong_partition}};

// Nothing for a counter that does not tell of loss.
std::optional<DropCount> classify(const CounterChange& change, bool is_adapter) {
  DropCount count{change};
  if (const auto* counter = std::ranges::find(kFabricCounters, change.counter, &FabricCounter::name);
      counter != std::end(kFabricCounters)) {
    count.kind =
        counter->kind == DropKind::switch_discard && is_adapter ? DropKind::adapter_discard : counter->kind;
    count.direction = counter->direction;
    return count;
  }
  const auto meaning = wire::meaning_of_counter(change.counter);
  if (!meaning) return std::nullopt;
  switch (meaning->kind) {
    case wire::CounterMeaning::Kind::port_discard: count.kind = DropKind::adapter_discard; break;
    case wire::CounterMeaning::Kind::ring_discard: count.kind = DropKind::ring_discard; break;
    case wire::CounterMeaning::Kind::link_error: count.kind = DropKind::damaged; break;
    default: return std::nullopt;
  }
  count.direction = meaning->direction;
  count.priority = meaning->priority;
  return count;
}

// Each reboot of a host takes its link down, and costs some symbols and packets.
bool is_routine(const DropCount& count) {
  if (count.at_least && !count.is_new()) return false;
  if (!count.is_new()) {
    const bool many_are_usual =
        count.kind == DropKind::symbol_errors || count.kind <= DropKind::switch_discard;
    return count.amount < (many_are_usual ? 100 : count.kind == DropKind::went_down ? 25 : 10);
  }
  if (count.counts_packets()) return false;
  // The specification allows one wrong bit in 10^12, which at 40 Gb/s is about two a minute.
  const bool allowed = count.kind == DropKind::symbol_errors && count.took &&
                       count.amount <= static_cast<uint64_t>(*count.took / (30 * kSecond));
  return allowed || count.amount <= 2;
}

void give_commands(CountedPort& port, uint64_t guid, uint16_t lid, uint8_t number) {
  const std::string address =
      lid != 0 ? fmt::format("{} {}", lid, number) : fmt::format("-G {:#018x} {}", guid, number);
  port.read_again = "perfquery " + address;
  port.clear = "perfquery -R " + address;
}

}  // namespace

size_t CounterTracker::port_known_as(const std::string& key, CountedPort port) {
  const auto [entry, added] = ports_.try_emplace(key, state_.ports.size());
  if (added) state_.ports.push_back(std::move(port));
  return entry->second;
}

size_t CounterTracker::port_at(PointId point) {
  const Point& known = analysis_.points[point];
  return port_known_as(fmt::format("point {}", point),
                       {.name = known.name,
                        .location = {known.name},
                        .point = point,
                        .is_adapter = true,
                        .read_again = "ethtool -S " + (known.port.empty() ? "NETDEV" : known.port)});
}

size_t CounterTracker::port_at(PortRef ref) {
  const FabricState& fabric = *analysis_.fabric;
  const FabricNode& node = fabric.nodes[ref.node];
  const FabricPort* addressed = fabric.port({ref.node, node.is_switch ? uint8_t{0} : ref.number});
  if (addressed == nullptr) addressed = &node.ports.begin()->second;
  // A node that only answered for its counters may be either.
  const bool is_adapter = !node.is_switch && addressed->guid != 0;
  const auto point =
      is_adapter ? analysis_.owner_of(Gid::from_halves(fabric.subnet_prefix, addressed->guid)) : std::nullopt;
  const size_t index = point ? port_at(*point)
                             : port_known_as(fmt::format("node {} {}", ref.node, ref.number),
                                             {.name = fabric.port_name(ref), .is_adapter = is_adapter});
  CountedPort& port = state_.ports[index];
  port.ref = ref;
  port.location = location_of(fabric, ref);
  give_commands(port, addressed->guid, addressed->lid, ref.number);
  return index;
}

size_t CounterTracker::port_of(const PastedCounters::FabricReading& pasted) {
  const bool summed = pasted.number == wire::mad::PortCounters::kAllPorts;
  if (const FabricState* fabric = summed ? nullptr : analysis_.fabric.get()) {
    std::optional<PortRef> ref;
    if (const auto found = fabric->port_by_guid.find(pasted.guid); found != fabric->port_by_guid.end())
      ref = found->second;
    if (const auto found = fabric->port_by_lid.find(pasted.lid); found != fabric->port_by_lid.end())
      ref = found->second;
    if (ref) return port_at(PortRef{ref->node, pasted.number != 0 ? pasted.number : ref->number});
  }
  const std::string address =
      pasted.guid != 0 ? fmt::format("GUID {:#018x}", pasted.guid) : fmt::format("LID {}", pasted.lid);
  const std::string node = pasted.node.empty() ? address : pasted.node;
  CountedPort port{.name = summed ? "some port of " + node : fmt::format("{} port {}", node, pasted.number),
                   .location = {node, summed ? std::nullopt : std::optional<uint32_t>(pasted.number)},
                   .is_adapter = pasted.is_adapter};
  give_commands(port, pasted.guid, pasted.lid, pasted.number);
  return port_known_as(fmt::format("{} {}", address, pasted.number), std::move(port));
}

void CounterTracker::add(size_t port, const CounterChange& change) {
  auto count = classify(change, state_.ports[port].is_adapter);
  if (!count || is_routine(*count)) return;
  count->port = port;
  state_.counts.push_back(std::move(*count));
}

void CounterTracker::add_tapped(const Observation& seen, const std::string& name, uint64_t value,
                                uint64_t rise, Duration age) {
  const bool full = wire::mad::is_full_in_sysfs(name, value);
  if ((rise == 0 && !full) || !wire::meaning_of_counter(name)) return;
  // Ages come from the file, and must not carry a time out of range.
  const Interval when{seen.time - std::clamp<Duration>(age, 0, 86'400 * kSecond), seen.time};
  // Two recordings of one port, such as a capture and a program's, read the same counters.
  Reader& reader = readers_[{seen.point, name}];
  if ((reader.recording != seen.recording && when.from < reader.until) || (rise == 0 && reader.full)) return;
  reader = {seen.recording, rise == 0 ? reader.until : when.to, full};
  CounterChange change{.counter = name,
                       .amount = rise,
                       .at_least = full,
                       .took = when.to - when.from,
                       .when = when,
                       .at = seen.at};
  if (rise == 0)
    change = {.counter = name,
              .basis = CounterChange::Basis::stuck,
              .amount = value,
              .at_least = true,
              .at = seen.at};
  add(port_at(seen.point), change);
}

void CounterTracker::add_queried() {
  for (NodeId node = 0; node < analysis_.fabric->nodes.size(); ++node) {
    for (const auto& [number, port] : analysis_.fabric->nodes[node].ports) {
      std::map<bool, std::vector<Readout>> by_width;
      for (const FabricPort::Counters& read : port.counters) {
        Readout reading{read.at, PastedTime{read.time, true}};
        for (size_t index = 0; index < kCounterFields.size(); ++index) {
          const uint64_t value = read.values.values[index];
          const bool full = !read.values.extended && value == kCounterFields[index].most();
          if (value != 0 || port.counters.size() > 1)
            reading.counts[std::string(kCounterFields[index].name)] = {value, full, read.at};
        }
        by_width[read.values.extended].push_back(std::move(reading));
      }
      for (auto& [extended, readings] : by_width) {
        for (const CounterChange& change : changes_in(std::move(readings)))
          add(port_at(PortRef{node, number}), change);
      }
    }
  }
}

void CounterTracker::add_pasted_fabric(const PastedCounters& pasted) {
  struct PortReadouts {
    std::vector<Readout> readings;
    std::set<size_t> sweeps;
  };
  std::map<std::pair<size_t, bool>, PortReadouts>
      by_port;  // the 64-bit counters are others than the narrow ones
  for (const PastedCounters::FabricReading& each : pasted.fabric) {
    PortReadouts& series = by_port[{port_of(each), each.extended}];
    Readout& reading = series.readings.emplace_back(each.reading);
    if (!each.sweep) continue;
    series.sweeps.insert(*each.sweep);
    reading.counts.insert(pasted.sweeps[*each.sweep].zeros.counts.begin(),
                          pasted.sweeps[*each.sweep].zeros.counts.end());
  }
  for (auto& [key, series] : by_port) {
    // A whole run over the same ports found this one at 0.
    for (size_t run = 0; run < pasted.sweeps.size() && !series.sweeps.empty(); ++run) {
      const PastedCounters::Sweep& sweep = pasted.sweeps[run];
      if (!sweep.scope.empty() && !series.sweeps.contains(run) &&
          sweep.scope == pasted.sweeps[*series.sweeps.begin()].scope)
        series.readings.push_back(sweep.zeros);
    }
    for (const CounterChange& change : changes_in(std::move(series.readings))) add(key.first, change);
  }
}

void CounterTracker::add_pasted_netdevs(const PastedCounters& pasted) {
  using Netdev = std::tuple<std::string, std::string, std::optional<PointId>>;  // with its host
  std::map<Netdev, std::vector<Readout>> by_netdev;
  for (const PastedCounters::NetdevReading& each : pasted.netdevs) {
    std::vector<PointId> points =
        points_of(analysis_, each.origin, analysis_.inputs[each.reading.at.input].path);
    std::erase_if(points, [&](PointId point) {
      const std::string& port = analysis_.points[point].port;
      return !each.netdev.empty() && !port.empty() && !port.starts_with(each.netdev);
    });
    by_netdev[{each.netdev, each.origin.host, points.size() == 1 ? std::optional(points[0]) : std::nullopt}]
        .push_back(each.reading);
  }
  for (auto& [key, readings] : by_netdev) {
    const auto& [netdev, host, point] = key;
    const bool named = !netdev.empty() && (point || !host.empty());
    for (auto& series : named ? std::vector(1, readings) : series_among(readings)) {
      const FrameRef first = series.front().at;
      const std::string device = netdev.empty() ? "the netdev" : netdev;
      const std::string name =
          host.empty() ? fmt::format("{} in {}", device, printable(analysis_.inputs[first.input].path))
                       : fmt::format("{} on {}", device, host);
      const size_t port =
          point ? port_at(*point)
                : port_known_as(fmt::format("text {} {}", first.input, first.frame),
                                {.name = name,
                                 .location = {host.empty() ? name : host},
                                 .is_adapter = true,
                                 .read_again = "ethtool -S " + (netdev.empty() ? "NETDEV" : netdev)});
      for (const CounterChange& change : changes_in(std::move(series))) add(port, change);
    }
  }
}

void CounterTracker::settle(const PastedCounters& pasted) {
  if (analysis_.fabric) {
    for (size_t index = 0; index < state_.ports.size(); ++index) {
      const auto point = state_.ports[index].point;
      if (const auto ref = point ? fabric_port_of(analysis_, *point) : std::nullopt) port_at(*ref);
    }
    add_queried();
  }
  add_pasted_fabric(pasted);
  add_pasted_netdevs(pasted);
  std::ranges::stable_sort(state_.counts, {},
                           [](const DropCount& each) { return each.when.value_or(Interval{}).from; });
}

}  // namespace mcscope::analyzer
