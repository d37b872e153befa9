// adapter-drop and link-errors: loss that ports' counters show.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/link/findings/diagnoses.hpp"
#include "analyzer/domains/link/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// " of priority 3", if all of them were.
std::string priority_text(const DropCounts& counts) {
  const DropCount& chief = weightiest(counts);
  DropCounts alike = counts;
  std::erase_if(alike, [&](const DropCount* count) { return count->priority != chief.priority; });
  const bool all = chief.priority && packets_counted(alike) == packets_counted(counts);
  return all ? fmt::format(" of priority {}", chief.priority.value_or(0)) : "";
}

class CounterDiagnosis {
 public:
  CounterDiagnosis(const Analysis& analysis, Conclusions& out)
      : analysis_(analysis), state_(*analysis.state<LinkState>()), out_(out), ways_(analysis) {}

  void run() {
    for (const Tally& lost : tally(analysis_, Outcome::missing, kAdapterDrop)) report_drop(lost);
    for (const Tally& lost : tally(analysis_, Outcome::missing, kFabricLoss)) support_loss(lost);
    find_covered();
    for (const auto& [port, rises] : beside_loss_) note_beside_loss({rises.begin(), rises.end()});
    std::map<std::pair<size_t, bool>, DropCounts> by_port;
    for (const DropCount& count : state_.counts) {
      if (!blamed_.contains(count.port))
        by_port[{port_for_cable(count), count.at_adapter()}].push_back(&count);
    }
    const size_t first = out_.findings.size();
    for (const auto& [port, counts] : by_port) report_unmatched(counts);
    gather_many(std::span(out_.findings).subspan(first));
    if (unsure_ != nullptr) ask_for_second_reading(*unsure_);
  }

 private:
  DropCounts counts_behind(const Tally& lost) {
    std::set<const DropCount*> counts;
    for (const Row* row : lost.rows) {
      for (const DropCount* count :
           ways_.counts_on_way(row->stream, analysis_.places[lost.place].point, lost.when))
        counts.insert(count);
    }
    return {counts.begin(), counts.end()};
  }

  void report_drop(const Tally& lost) {
    DropCounts rises = counts_behind(lost);
    std::erase_if(rises, [](const DropCount* count) { return !count->at_adapter() || !count->when; });
    // A point's wire comes before its QPs, which miss the same messages.
    if (rises.empty() || !reported_.emplace(analysis_.places[lost.place].point, lost.mgid).second) return;
    const CountedPort& port = state_.ports[weightiest(rises).port];
    Finding finding =
        finding_from(analysis_, lost, kAdapterDrop,
                     packets_counted(rises) >= lost.count ? Confidence::likely : Confidence::possible);
    finding.summary =
        fmt::format("{} missed {} of {} while the adapter of {} {}", analysis_.place_name(lost.place),
                    counted(lost.count, "message"), group_text(lost.mgid), port.name, counts_text(rises));
    finding.fix = fix_for(analysis_, weightiest(rises));
    // A sender's discards are one fault, however many receivers they hit.
    if (weightiest(rises).direction == wire::Direction::out) finding.where = port.location;
    blame(rises, finding.evidence);
    out_.findings.push_back(std::move(finding));
  }

  // Which link it was is told for the whole incident, as that knows who was spared.
  void support_loss(const Tally& lost) {
    const DropCounts counts = counts_behind(lost);
    const PointId point = analysis_.places[lost.place].point;
    if (counts.empty() || !supported_.emplace(point, lost.mgid).second) return;
    DropCounts rises = counts;
    std::erase_if(rises, [](const DropCount* count) { return !count->is_new(); });
    for (const DropCount* rise : rises) {
      if (state_.ports[rise->port].ref && !rise->at_adapter()) beside_loss_[rise->port].insert(rise);
    }
    for (size_t index = 0; index < analysis_.findings.size(); ++index) {
      const Finding& finding = analysis_.findings[index];
      if (finding.code != kFabricLoss || finding.mgid != lost.mgid || finding.point.value_or(point) != point)
        continue;
      Corroboration& more = out_.corroborations.emplace_back(Corroboration{index});
      blame(counts, more.evidence);
      if (rises.empty()) continue;
      if (!accounts_for(rises, lost.count, lost.when)) {
        more.details.push_back(fmt::format("{} {} in that time, too few to account for this",
                                           state_.ports[weightiest(rises).port].name, counts_text(rises)));
      } else if (std::ranges::all_of(rises,
                                     [&](const DropCount* rise) { return rise->port == rises[0]->port; })) {
        more.fix = fix_for(analysis_, weightiest(rises));
      }
    }
  }

  // It becomes part of the incident that is located on its link.
  void note_beside_loss(const DropCounts& rises) {
    const DropCount& chief = weightiest(rises);
    const CountedPort& port = state_.ports[chief.port];
    Finding finding{.code = kLinkErrors,
                    .severity = Severity::info,
                    .summary = fmt::format("{} {}{}", port.name, counts_text(rises), pace_of(rises)),
                    .fix = fix_for(analysis_, chief),
                    .count = chief.counts_packets() ? packets_counted(rises) : chief.amount,
                    .when = chief.when,
                    .where = port.location};
    if (const auto peer = peer_of(analysis_, port); peer && chief.direction == wire::Direction::in)
      finding.where = location_of(*analysis_.fabric, *peer);
    cite_counters(analysis_, rises, finding.evidence);
    out_.findings.push_back(std::move(finding));
  }

  // The counts of which the ledger would have shown it, had they hit a multicast message.
  void find_covered() {
    for (const Row& row : analysis_.rows) {
      const Stream& stream = analysis_.streams[row.stream];
      const PointId point = analysis_.places[row.place].point;
      if (!stream.sender_point || point == stream.sender_point || row.received == 0 || row.unknown != 0 ||
          row.causes.contains(kUnexplained))
        continue;
      for (const DropCount* count : ways_.counts_on_way(row.stream, point, stream.when))
        covered_.insert(count);
    }
  }

  // Both ends of a bad cable count errors, and it is one fault.
  size_t port_for_cable(const DropCount& count) {
    const CountedPort& port = state_.ports[count.port];
    const auto peer = peer_of(analysis_, port);
    if (!port.ref || !peer || count.at_adapter()) return count.port;
    return cables_.try_emplace(std::min(*port.ref, *peer), count.port).first->second;
  }

  // Counts with no missing message to show for them.
  void report_unmatched(const DropCounts& counts) {
    const DropCount& chief = weightiest(counts);
    const CountedPort& port = state_.ports[chief.port];
    const bool only_rdma =
        !analysis_.streams.empty() &&
        std::ranges::all_of(analysis_.streams, [](const Stream& stream) { return stream.qpn.has_value(); });
    const bool harmless =
        covered_.contains(&chief) || (chief.kind == DropCount::Kind::ring_discard && only_rdma);
    DropCounts alike = counts;
    std::erase_if(alike, [&](const DropCount* count) { return count->is_new() != chief.is_new(); });
    Finding finding{.code = chief.at_adapter() ? kAdapterDrop : kLinkErrors,
                    .severity = harmless ? Severity::info : Severity::warning,
                    .confidence = chief.is_new() && !harmless ? Confidence::likely : Confidence::possible,
                    .fix = fix_for(analysis_, chief),
                    .point = port.point,
                    .count = chief.counts_packets() ? packets_counted(alike) : chief.amount,
                    .where = port.location};
    const auto peer = peer_of(analysis_, port);
    const std::string neighbour =
        peer ? fmt::format(", towards {},", analysis_.fabric->port_name(*peer)) : "";
    finding.summary =
        fmt::format("{}{} {}{}", port.name, neighbour, counts_text(counts) + priority_text(alike),
                    chief.is_new() ? pace_of(counts) : " at some time");
    for (const DropCount* count : alike) {
      if (count->when) finding.when = finding.when.value_or(*count->when).with(*count->when);
    }
    if (const auto full = std::ranges::find_if(
            counts, [](const DropCount* count) { return count->at_least && !count->is_new(); });
        full != counts.end()) {
      finding.details.push_back(fmt::format(
          "{} has stopped at its maximum, and shows nothing new until it is cleared", (*full)->counter));
    } else if (!chief.is_new()) {
      finding.details.emplace_back("one reading does not say how old the count is");
    }
    finding.details.emplace_back(harmless ? "no multicast message is known to be among them"
                                          : "counters cover all traffic; captures at the sender and the "
                                            "receiver would show whether multicast messages were hit");
    cite_counters(analysis_, counts, finding.evidence);
    if (!harmless && !chief.is_new()) {
      if (unsure_ == nullptr || unsure_->amount < chief.amount) unsure_ = &chief;
      needs_clearing_ |= std::ranges::any_of(counts, &DropCount::at_least);
      ++unsure_ports_;
    }
    out_.findings.push_back(std::move(finding));
  }

  // A few ports are an incident each. Beyond that, the list would hide everything else.
  static void gather_many(std::span<Finding> findings) {
    constexpr size_t kMostApart = 5;
    if (findings.size() <= kMostApart) return;
    std::ranges::stable_sort(findings, std::greater{},
                             [](const Finding& each) { return std::pair(each.confidence, each.count); });
    for (Finding& finding : findings) finding.where.reset();
  }

  void ask_for_second_reading(const DropCount& count) {
    const CountedPort& port = state_.ports[count.port];
    const bool many = unsure_ports_ > 1 && !port.clear.empty();
    const std::string read = many ? "ibqueryerrors" : port.read_again;
    const std::string clear =
        !needs_clearing_ || port.clear.empty() ? "" : (many ? "ibqueryerrors -k" : port.clear) + "; ";
    out_.open_questions.push_back(
        {fmt::format("the counters of {} do not show whether this still goes on",
                     unsure_ports_ > 1 ? counted(unsure_ports_, "port") : port.name),
         fmt::format("run `{0}date; {1}; sleep 60; date; {1}`, and analyse its output{2}", clear, read,
                     clear.empty() ? "" : " (the first step clears the counters)")});
  }

  void blame(const DropCounts& counts, std::vector<Evidence>& evidence) {
    cite_counters(analysis_, counts, evidence);
    for (const DropCount* count : counts) blamed_.insert(count->port);
  }

  const Analysis& analysis_;
  const LinkState& state_;
  Conclusions& out_;
  Ways ways_;
  std::set<size_t> blamed_;  // ports
  std::set<const DropCount*> covered_;
  std::map<size_t, std::set<const DropCount*>> beside_loss_;  // by port
  std::set<std::pair<PointId, Gid>> reported_;
  std::set<std::pair<PointId, Gid>> supported_;
  std::map<PortRef, size_t> cables_;
  const DropCount* unsure_ = nullptr;  // the largest count of unknown age
  size_t unsure_ports_ = 0;
  bool needs_clearing_ = false;
};

}  // namespace

bool accounts_for(const DropCounts& rises, uint64_t lost, Interval when) {
  return packets_counted(rises) * 2 >= lost || keeps_pace(rises, static_cast<double>(lost), when) ||
         std::ranges::any_of(rises,
                             [](const DropCount* rise) { return rise->at_least && rise->counts_packets(); });
}

void diagnose_counters(const Analysis& analysis, Conclusions& out) {
  if (!analysis.state<LinkState>()->counts.empty()) CounterDiagnosis(analysis, out).run();
}

}  // namespace mcscope::analyzer
