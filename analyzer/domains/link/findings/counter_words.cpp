#include <fmt/core.h>

#include <algorithm>

#include "analyzer/domains/link/findings/diagnoses.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The rises of one counter as one.
DropCount summed(const DropCounts& counts, const DropCount& model) {
  DropCount sum = model;
  sum.amount = 0;
  sum.took = 0;
  for (const DropCount* count : counts) {
    if (count->port != model.port || count->counter != model.counter || count->basis != model.basis) continue;
    sum.amount += count->amount;
    sum.at_least |= count->at_least;
    sum.took = sum.took && count->took && *sum.took < kForever ? std::optional(*sum.took + *count->took)
                                                               : std::nullopt;
  }
  return sum;
}

std::string cable_text(const Analysis& analysis, const CountedPort& port) {
  const auto peer = peer_of(analysis, port);
  if (!peer) return "the link into " + port.name;
  return fmt::format("the link from {} to {}", analysis.fabric->port_name(*peer), port.name);
}

}  // namespace

const DropCount& weightiest(const DropCounts& counts) {
  return *std::ranges::max(counts, {}, [](const DropCount* count) {
    return std::tuple(count->is_new(), count->counts_packets(), count->amount, count->priority.has_value());
  });
}

std::string counts_text(const DropCounts& counts) {
  using enum DropCount::Kind;
  const DropCount& chief = weightiest(counts);
  DropCount sum = summed(counts, chief);
  if (chief.counts_packets()) {
    DropCounts alike = counts;
    std::erase_if(alike, [&](const DropCount* count) {
      return count->port != chief.port || count->kind != chief.kind || count->basis != chief.basis;
    });
    sum.amount = packets_counted(alike);
  }
  const auto amount = [&](std::string_view noun) {
    return (sum.at_least ? "at least " : "") + counted(sum.amount, noun);
  };
  switch (sum.kind) {
    case damaged: return "received " + amount("damaged packet");
    case wrong_partition: return "refused " + amount("packet") + " of another partition";
    case symbol_errors: return "counted " + amount("symbol error");
    case retrained: return "had to recover its link " + amount("time");
    case went_down: return "lost its link " + amount("time");
    default: return "discarded " + amount("packet");
  }
}

std::string pace_of(const DropCounts& counts) {
  const DropCount sum = summed(counts, weightiest(counts));
  return pace_text(sum.amount, sum.took);
}

std::string fix_for(const Analysis& analysis, const DropCount& count) {
  using enum DropCount::Kind;
  const CountedPort& port = analysis.state<LinkState>()->ports[count.port];
  switch (count.kind) {
    case switch_discard:
      return fmt::format(
          "{} discards what its neighbour does not take in time: look for congestion, a stalled receiver or "
          "an MTU mismatch behind it",
          port.name);
    case ring_discard:
      return fmt::format(
          "enlarge the receive ring of {} (ethtool -G), and give its queues' interrupts a core that keeps up",
          port.name);
    case wrong_partition:
      return fmt::format("put the hosts on both sides of {} in the traffic's partition (partitions.conf)",
                         port.name);
    case adapter_discard: break;
    default:
      return fmt::format("clean, reseat or replace the cable and transceivers of {}",
                         cable_text(analysis, port));
  }
  if (count.direction == wire::Direction::out) {
    return fmt::format(
        "{} could not send in time: see whether its link went down, or was paused or without credits for "
        "long",
        port.name);
  }
  return fmt::format(
      "the port of {} ran out of buffer: put the traffic in a class with PFC, and check the adapter's PCIe "
      "link and NUMA node",
      port.name);
}

void cite_counters(const Analysis& analysis, const DropCounts& counts, std::vector<Evidence>& evidence) {
  std::set<std::tuple<size_t, std::string, CounterChange::Basis>> cited;
  for (const DropCount* count : counts) {
    if (!cited.emplace(count->port, count->counter, count->basis).second) continue;
    const DropCount sum = summed(counts, *count);
    const std::string_view verb = sum.is_new()   ? (sum.at_least ? "rose by at least" : "rose by")
                                  : sum.at_least ? "is full, so it has counted at least"
                                                 : "stands at";
    evidence.push_back({count->at, fmt::format("{} of {} {} {}", sum.counter,
                                               analysis.state<LinkState>()->ports[sum.port].name, verb,
                                               grouped(sum.amount))});
  }
}

}  // namespace mcscope::analyzer
