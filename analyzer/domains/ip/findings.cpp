// querier-absent.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/ip/domain.hpp"
#include "analyzer/domains/ip/kinds.hpp"
#include "analyzer/domains/ip/state.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

void describe_expiry(const Analysis& analysis, Finding& finding, const IpState::Seen& report) {
  const IpState::Querier& querier = analysis.state<IpState>()->querier_of(*finding.point, *finding.mgid);
  const char* protocol = finding.mgid->is_ipv4() ? "IGMP" : "MLD";
  finding.evidence.push_back({report.at, fmt::format("the last {} report, {} earlier", protocol,
                                                     duration_text(finding.when->from - report.time))});
  const auto next = std::partition_point(querier.queries.begin(), querier.queries.end(),
                                         [&](const auto& query) { return query.time <= finding.when->from; });
  if (next == querier.queries.begin()) {
    finding.details.emplace_back("the capture holds no general query before that");
  } else {
    finding.evidence.push_back({next[-1].at, fmt::format("the last general query; they were due every {}",
                                                         duration_text(querier.interval))});
  }
  finding.fix = fmt::format("enable an {} querier on this VLAN, or turn snooping off", protocol);
}

}  // namespace

void diagnose_expired_memberships(const Analysis& analysis, Conclusions& out) {
  for (const Tally& lost : tally(analysis, Outcome::missing, kQuerierAbsent)) {
    if (!speaks_for_itself(analysis, *lost.rows[0])) continue;
    Finding finding = finding_from(analysis, lost, kQuerierAbsent, Confidence::likely);
    finding.summary =
        fmt::format("{}'s membership of {} expired for lack of queries, and it missed {}",
                    analysis.place_name(lost.place), group_text(lost.mgid), counted(lost.count, "message"));
    if (const auto* report =
            analysis.state<IpState>()->expired_report(*finding.point, lost.mgid, lost.when.from))
      describe_expiry(analysis, finding, *report);
    out.findings.push_back(std::move(finding));
  }
  // Where nobody is known to be the member, traffic that stops just as the last report runs out still tells.
  for (const Tally& silent : tally(analysis, Outcome::unknown, Reason::membership_unknown)) {
    const Span& last = silent.rows[0]->spans.back();
    const PointId point = analysis.places[silent.place].point;
    if (!speaks_for_itself(analysis, *silent.rows[0]) || last.between.to != kForever ||
        last.between.from == kAlways)
      continue;
    const IpState::Seen* report =
        analysis.state<IpState>()->expired_report(point, silent.mgid, silent.when.from);
    if (report == nullptr ||
        last.between.from - report->time >
            2 * analysis.state<IpState>()->querier_of(point, silent.mgid).membership_lifetime())
      continue;
    Finding finding = finding_from(analysis, silent, kQuerierAbsent, Confidence::possible);
    finding.severity = Severity::warning;
    finding.summary =
        fmt::format("{} stopped getting {} when the last report for it ran out, with no query to renew it",
                    analysis.place_name(silent.place), group_text(silent.mgid));
    describe_expiry(analysis, finding, *report);
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace mcscope::analyzer
