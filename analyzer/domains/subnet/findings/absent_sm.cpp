// sm-absent: one finding for each port that asked in vain, and one incident for all.
#include <fmt/core.h>

#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "analyzer/domains/subnet/state/refusals.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

constexpr const char* kKernelAnswers =
    "status 0x000c: the kernel of the SM's host answers, as nothing listens there";

// An SM that restarts is away for a moment, and the kernels ask again.
bool was_brief(const SubnetState& fabric, Time time) {
  return std::ranges::any_of(fabric.sm_absences, [&](const Interval& absence) {
    return absence.contains(time) && absence.to <= time + 10 * kSecond;
  });
}

Finding unserved_port(const FabricCase& of, const Gid& port, const std::vector<const Transaction*>& asked) {
  Finding finding = of.about(kSmAbsent, Severity::info, Confidence::likely, port);
  std::vector<Gid> groups;
  bool joins = false;
  for (const Transaction* transaction : asked) {
    const Join& join = transaction->join;
    groups.push_back(join.mgid);
    joins = joins || !join.leave;
    finding.frames.push_back(transaction->last_frame());
    if (!was_brief(of.fabric, join.time)) finding.severity = Severity::error;
    if (join.reply.frame == 0 || finding.confidence == Confidence::proven) continue;
    finding.confidence = Confidence::proven;
    finding.evidence.push_back({join.reply, kKernelAnswers});
  }
  const Join& first = asked.front()->join;
  if (first.request.frame != 0) {
    finding.evidence.insert(finding.evidence.begin(),
                            {first.request, fmt::format("asks to {} {}", first.leave ? "leave" : "join",
                                                        group_text(first.mgid))});
  }
  if (of.fabric.unserved.empty()) {
    finding.details.emplace_back(
        "that reached the SM's port, and the SM has been silent since; one that hangs looks the same");
  }
  const bool left_out = std::ranges::any_of(of.fabric.outages, [&](const Outage& outage) {
    return outage.code == kSmAbsent && outage.gid.guid() == port.guid() && !outage.rejoined &&
           outage.receives();
  });
  if (left_out) finding.severity = Severity::error;
  finding.summary =
      fmt::format("no subnet manager was running when {} asked to {} {}", of.fabric.name_of(port),
                  joins ? "join" : "leave", name_groups(std::move(groups), finding));
  finding.count = asked.size();
  finding.when = Interval{first.time, asked.back()->join.time};
  of.costs.charge(
      finding, [&](const Cost& cost) { return cost.is_at(port); }, Costs::Count::as_it_is);
  finding.fix = finding.severity == Severity::info ? "nothing: it was back within seconds" : kStartSm;
  return finding;
}

Finding unserved_point(const FabricCase& of, const Unserved& sign) {
  const std::string& name = of.analysis.points[sign.point].name;
  Finding finding{
      .code = kSmAbsent, .fix = std::string(kStartSm), .point = sign.point, .count = 1, .when = sign.when};
  if (sign.never_activated) {
    finding.summary = fmt::format(
        "no subnet manager {} the port of {}",
        sign.when.to == kForever ? "has activated"
                                 : "activated, for " + duration_text(sign.when.to - sign.when.from) + ",",
        name);
    finding.evidence = {{sign.at, "its link is up, and its state is INIT"}};
    return finding;
  }
  finding.confidence = Confidence::proven;
  if (was_brief(of.fabric, sign.when.from)) finding.severity = Severity::info;
  finding.summary = fmt::format("no subnet manager was running when the SA was asked at {}", name);
  finding.evidence = {{sign.at, kKernelAnswers}};
  return finding;
}

bool saw_data(const Analysis& analysis, PointId point) {
  return std::ranges::any_of(analysis.streams,
                             [&](const Stream& stream) { return stream.sighting_at(point) != nullptr; });
}

}  // namespace

void diagnose_absent_sm(const FabricCase& of) {
  if (of.fabric.unserved.empty() && of.fabric.sm_absences.empty()) return;
  std::map<Gid, std::vector<const Transaction*>> by_port;
  for (TransactionId id = 0; id < of.fabric.transactions.size(); ++id) {
    const Transaction& transaction = of.fabric.transactions[id];
    const auto refusal = of.fabric.refusals.find(id);
    const bool unserved = refusal != of.fabric.refusals.end()
                              ? refusal->second.code == kSmAbsent
                              : transaction.join.result == Join::Result::unanswered &&
                                    code_of_silence(of.fabric, transaction) == kSmAbsent;
    if (unserved && of.chosen(of.fabric.groups[transaction.group]))
      by_port[transaction.join.gid].push_back(&transaction);
  }
  std::vector<Finding> findings;
  findings.reserve(by_port.size());
  for (const auto& [port, asked] : by_port) findings.push_back(unserved_port(of, port, asked));
  // Those that cost packets tell the story best, so they lead the incident.
  std::ranges::stable_sort(findings, std::greater{}, [](const Finding& one) { return one.details.size(); });

  std::map<PointId, const Unserved*> latest;
  for (const Unserved& sign : of.fabric.unserved) {
    // A port in INIT carries nothing, so a capture with data is of another one.
    const bool spare = sign.when.to == kForever && saw_data(of.analysis, sign.point);
    if (sign.never_activated ? !spare : by_port.empty()) latest[sign.point] = &sign;
  }
  for (const auto& [point, sign] : latest) findings.push_back(unserved_point(of, *sign));
  for (Finding& finding : findings) of.report(std::move(finding));
}

}  // namespace mcscope::analyzer
