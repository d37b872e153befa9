#include "analyzer/domains/subnet/findings/costs.hpp"

#include <fmt/core.h>

#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

Cost cost_of(const Analysis& analysis, const FabricCauses& causes, Code code, Tally sum) {
  const Row& row = *sum.rows.front();
  const Stream& stream = analysis.streams[row.stream];
  const PointId point = analysis.places[sum.place].point;
  Cost cost{std::move(sum), causes.group_sent_to(stream), analysis.points[point].addresses};
  const auto first = std::ranges::find(row.spans, code, &Span::cause);
  const auto sender = causes.sending_port(stream);
  if (code == kRouteMissing) cost.gap = causes.gap_before(stream, point, first->when.from, first->between);
  const auto has_outage = [&](const Gid& port) {
    const Outage* outage = cost.group != nullptr
                               ? causes.outage_of(*cost.group, port, first->when.from, first->between)
                               : nullptr;
    return outage != nullptr && outage->code == code;
  };
  if (sender && (code == kMlidStale || (has_outage(*sender) && std::ranges::none_of(cost.ports, has_outage))))
    cost.ports = {*sender};
  return cost;
}

}  // namespace

bool Cost::is_at(const Gid& port) const {
  return std::ranges::any_of(ports, [&](const Gid& one) { return one.guid() == port.guid(); });
}

Costs::Costs(const Analysis& analysis, const FabricCauses& causes) : analysis_(analysis) {
  for (const Code code :
       std::initializer_list<Code>{kJoinRejected, kJoinUnanswered, kSmAbsent, kMlidExhausted, kPortGroupLimit,
                                   kSharedJoinLeft, kMembershipLost, kGroupDeleted, kSendOnlyMember,
                                   kSimilarGroup, kMlidStale, kRouteMissing, kRouteLoop}) {
    absl::flat_hash_set<std::pair<PointId, Gid>> counted_at;
    std::vector<Cost>& costs = costs_[code];
    for (Tally& sum : tally(analysis, code == kRouteLoop ? Outcome::duplicated : Outcome::missing, code)) {
      Cost& cost = costs.emplace_back(cost_of(analysis, causes, code, std::move(sum)));
      cost.counts = counted_at.insert({analysis.places[cost.sum.place].point, cost.sum.mgid}).second;
    }
  }
}

std::vector<const Cost*> Costs::open(Code code) const {
  std::vector<const Cost*> found;
  for (const Cost& cost : costs_.at(code)) {
    if (!cost.taken) found.push_back(&cost);
  }
  return found;
}

bool Costs::any(Code code, const Test& test) const {
  return std::ranges::any_of(costs_.at(code), std::cref(test));
}

void Costs::charge(Finding& finding, const Test& test, Count count) {
  constexpr size_t kMostLines = 8;
  const bool doubled = finding.code == kRouteLoop;
  size_t places = 0;
  uint64_t packets = 0;
  for (Cost& cost : costs_.at(finding.code)) {
    if (cost.taken || !test(cost)) continue;
    cost.taken = true;
    const Tally& sum = cost.sum;
    packets += cost.counts ? sum.count : 0;
    finding.severity = Severity::error;
    finding.when = finding.when.value_or(sum.when).with(sum.when);
    if (++places > kMostLines) continue;
    finding.details.push_back(
        fmt::format("{} {} {} of {}", analysis_.place_name(sum.place), doubled ? "got" : "missed",
                    doubled ? counted(sum.count, "extra copy", "extra copies") : counted(sum.count, "packet"),
                    group_text(sum.mgid)));
    if (!sum.evidence.empty() && finding.evidence.size() < kMostLines)
      finding.evidence.push_back(sum.evidence.front());
  }
  if (places > kMostLines)
    finding.details.push_back("and so did " + counted(places - kMostLines, "more place"));
  if (count == Count::packets && packets != 0) finding.count = packets;
}

void Costs::report_rest(std::vector<Finding>& findings) {
  for (auto& [code, costs] : costs_) {
    for (Cost& cost : costs) {
      if (std::exchange(cost.taken, true)) continue;
      Finding& finding = findings.emplace_back(finding_from(analysis_, cost.sum, code, Confidence::likely));
      finding.severity = Severity::error;
      finding.summary = fmt::format("{} for {}: {}", analysis_.place_name(cost.sum.place),
                                    group_text(cost.sum.mgid), code->title);
      finding.fix = fmt::format("see `mcscope analyze --timeline` and `mcscope explain {}`", code);
    }
  }
}

}  // namespace mcscope::analyzer
