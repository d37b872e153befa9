// adapter-drop, and the link behind a fabric-loss: loss that ports' counters show.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/qos/findings/diagnoses.hpp"
#include "analyzer/domains/qos/kinds.hpp"
#include "analyzer/domains/qos/state/counters.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using Kind = DropRise::Kind;

Rises rises_behind(const Analysis& analysis, const Tally& lost) {
  std::set<const DropRise*> rises;
  for (const Row* row : lost.rows) {
    for (const DropRise* rise : rises_on_way(analysis, analysis.streams[row->stream],
                                             analysis.places[lost.place].point, lost.when)) {
      rises.insert(rise);
    }
  }
  return {rises.begin(), rises.end()};
}

const DropRise& largest_of(const Rises& rises) { return *std::ranges::max(rises, {}, &DropRise::rise); }

// One line for each counter.
void cite_counters(const Rises& rises, std::vector<Evidence>& evidence) {
  std::map<std::pair<std::string, std::string>, std::pair<uint64_t, FrameRef>> totals;
  for (const DropRise* rise : rises) {
    totals.try_emplace({rise->port, rise->counter}, 0, rise->at).first->second.first += rise->rise;
  }
  for (const auto& [counter, total] : totals) {
    evidence.push_back({total.second, fmt::format("{} of {} rose by {}", counter.second, counter.first,
                                                  grouped(total.first))});
  }
}

std::string site_text(const DropRise& rise) {
  if (is_adapter_drop(rise)) return "the adapter of " + rise.port;
  return rise.link.empty() ? "the link into " + rise.port : "the link from " + rise.link;
}

std::string fix_for(const DropRise& rise) {
  switch (rise.kind) {
    case Kind::link_error:
      return fmt::format("packets arrive damaged on {}: clean, reseat or replace its cable and transceivers",
                         site_text(rise));
    case Kind::switch_discard:
      return fmt::format(
          "{} discards what its neighbour does not take in time: look for congestion, a stalled receiver or "
          "an MTU mismatch behind it",
          rise.port);
    case Kind::ring_discard:
      return fmt::format(
          "enlarge the receive ring of {} (ethtool -G), and give its queues' interrupts a core that keeps up",
          rise.port);
    case Kind::adapter_discard: break;
  }
  if (rise.direction == wire::Direction::out) {
    return fmt::format(
        "{} could not send in time: see whether its link went down, or was paused or without credits for "
        "long",
        rise.port);
  }
  return fmt::format(
      "the port of {} ran out of buffer: put the traffic in a class with PFC, and check the adapter's PCIe "
      "link and NUMA node",
      rise.port);
}

class CounterDiagnosis {
 public:
  CounterDiagnosis(const Analysis& analysis, Conclusions& out) : analysis_(analysis), out_(out) {}

  void run() {
    for (const Tally& lost : tally(analysis_, Outcome::missing, kAdapterDrop)) report_drop(lost);
    for (const Tally& lost : tally(analysis_, Outcome::missing, kFabricLoss)) name_link(lost);
    std::map<std::pair<std::string, bool>, Rises> by_port;
    for (const DropRise& rise : analysis_.state<QosState>()->rises) {
      if (!blamed_.contains(rise.port)) by_port[{rise.port, is_adapter_drop(rise)}].push_back(&rise);
    }
    for (const auto& [port, rises] : by_port) report_unmatched(rises);
  }

 private:
  void report_drop(const Tally& lost) {
    Rises rises = rises_behind(analysis_, lost);
    std::erase_if(rises, [](const DropRise* rise) { return !is_adapter_drop(*rise); });
    // A point's wire comes before its QPs, which miss the same messages.
    if (rises.empty() || !reported_.emplace(analysis_.places[lost.place].point, lost.mgid).second) return;
    const uint64_t counted_there = packets_counted(rises);
    Finding finding = finding_from(analysis_, lost, kAdapterDrop,
                                   counted_there >= lost.count ? Confidence::likely : Confidence::possible);
    finding.summary =
        fmt::format("{} missed {} of {} while {} discarded {}", analysis_.place_name(lost.place),
                    counted(lost.count, "message"), group_text(lost.mgid), site_text(largest_of(rises)),
                    counted(counted_there, "packet"));
    finding.fix = fix_for(largest_of(rises));
    blame(rises, finding.evidence);
    out_.findings.push_back(std::move(finding));
  }

  void name_link(const Tally& lost) {
    const Rises rises = rises_behind(analysis_, lost);
    const PointId point = analysis_.places[lost.place].point;
    if (rises.empty() || !named_.emplace(point, lost.mgid).second) return;
    const DropRise& largest = largest_of(rises);
    const uint64_t counted_there = packets_counted(rises);
    for (size_t index = 0; index < analysis_.findings.size(); ++index) {
      const Finding& finding = analysis_.findings[index];
      if (finding.code != kFabricLoss || finding.mgid != lost.mgid || finding.point.value_or(point) != point)
        continue;
      Corroboration& more = out_.corroborations.emplace_back(Corroboration{index});
      blame(rises, more.evidence);
      if (counted_there * 2 < lost.count) {
        more.details.push_back(fmt::format("{} lost {} in that time, too few to account for this",
                                           site_text(largest), counted(counted_there, "packet")));
      } else {
        more.clause = fmt::format("counters point to {}", site_text(largest));
        more.fix = fix_for(largest);
      }
    }
  }

  // Whether the ledger would have shown it, had these discards hit a multicast message.
  bool ledger_covers(const DropRise& rise) const {
    return std::ranges::any_of(analysis_.rows, [&](const Row& row) {
      const Stream& stream = analysis_.streams[row.stream];
      const PointId point = analysis_.places[row.place].point;
      if (!stream.sender_point || point == stream.sender_point || row.received == 0 || row.unknown != 0)
        return false;
      return (!rise.point || rise.point == point || rise.point == stream.sender_point) &&
             std::ranges::count(rises_on_way(analysis_, stream, point, stream.when), &rise) != 0;
    });
  }

  // Counters that rose with no missing message to show for it.
  void report_unmatched(const Rises& rises) {
    const DropRise& largest = largest_of(rises);
    const bool harmless =
        ledger_covers(largest) || (largest.kind == Kind::ring_discard && !has_udp_streams());
    const uint64_t packets = packets_counted(rises);
    Finding finding{.code = is_adapter_drop(largest) ? kAdapterDrop : kFabricLoss,
                    .severity = harmless ? Severity::info : Severity::warning,
                    .confidence = Confidence::possible,
                    .summary = fmt::format("{} {} {}, which no capture could see", site_text(largest),
                                           largest.kind == Kind::link_error ? "damaged" : "discarded",
                                           counted(packets, "packet")),
                    .fix = fix_for(largest),
                    .point = largest.point,
                    .count = packets,
                    .when = Interval{rises.front()->when.from, rises.back()->when.to}};
    finding.details.emplace_back(harmless ? "no multicast message is known to be among them"
                                          : "counters cover all traffic; captures at the sender and the "
                                            "receiver would show whether multicast messages were among them");
    cite_counters(rises, finding.evidence);
    out_.findings.push_back(std::move(finding));
  }

  bool has_udp_streams() const {
    return std::ranges::any_of(analysis_.streams, [](const Stream& stream) { return !stream.qpn; });
  }

  void blame(const Rises& rises, std::vector<Evidence>& evidence) {
    cite_counters(rises, evidence);
    for (const DropRise* rise : rises) blamed_.insert(rise->port);
  }

  const Analysis& analysis_;
  Conclusions& out_;
  std::set<std::string> blamed_;  // ports
  std::set<std::pair<PointId, Gid>> reported_;
  std::set<std::pair<PointId, Gid>> named_;
};

}  // namespace

void diagnose_counters(const Analysis& analysis, Conclusions& out) {
  if (!analysis.state<QosState>()->rises.empty()) CounterDiagnosis(analysis, out).run();
}

}  // namespace mcscope::analyzer
