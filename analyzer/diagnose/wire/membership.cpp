// late-join and querier-absent.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/diagnose/tally.hpp"
#include "analyzer/diagnose/wire/stage.hpp"
#include "analyzer/model/ip.hpp"
#include "wire/text.hpp"

namespace mcscope::analyzer {
namespace {

struct Lateness {
  Tally before;  // what the place did not get
  uint64_t after_asking = 0;
  std::optional<Evidence> join;
};

// Nothing came after the join, and that loss has a cause of its own.
bool never_took_effect(const Row& row, const Membership& join) {
  return !row.causes.contains("late-join") &&
         std::any_of(row.spans.begin(), row.spans.end(), [&](const Span& span) {
           return span.outcome == Outcome::missing && span.when.to >= join.when.from &&
                  span.between.from < join.when.from && span.between.to == kForever;
         });
}

void add_lateness(const Analysis& analysis, const Row& row,
                  std::map<std::pair<Gid, PlaceId>, Lateness>& found) {
  const Stream& stream = analysis.streams[row.stream];
  const Place& place = analysis.places[row.place];
  const auto join = std::find_if(row.memberships.begin(), row.memberships.end(),
                                 [](const Membership& m) { return m.joined; });
  // A stream that was over before the join is simply not this receiver's.
  if (join == row.memberships.end() || join->when.from > stream.when.to) return;
  if (never_took_effect(row, *join)) return;
  const bool first_frame_is_the_join =
      join == row.memberships.begin() && place.watched.contains(join->when.from);
  for (const Span& span : row.spans) {
    const bool asked = span.cause == "late-join";
    const bool unwatched = span.cause == reason::kCaptureOff && first_frame_is_the_join &&
                           span.first_message == 0 && span.when.to <= join->when.from;
    if (!asked && !unwatched && span.cause != reason::kBeforeJoin) continue;
    Lateness& late =
        found.try_emplace({stream.mgid, row.place}, Lateness{{row.place, stream.mgid}}).first->second;
    if (late.before.rows.empty() || late.before.rows.back() != &row) late.before.rows.push_back(&row);
    late.before.count += span.messages;
    late.after_asking += asked ? span.messages : 0;
    late.before.when = late.before.when.with(span.when);
    if (!late.join && !join->evidence.note.empty()) late.join = join->evidence;
    if (late.before.evidence.size() >= 3) continue;
    late.before.evidence.push_back(
        {span.frame, fmt::format("{} from {}, sent {}", numbers_text(stream, span), sender_text(stream),
                                 asked ? "after the join was asked for" : "before the join")});
  }
}

void late_joins(const Analysis& analysis, Conclusions& out) {
  std::map<std::pair<Gid, PlaceId>, Lateness> found;
  for (const Row& row : analysis.rows) {
    if (row.received != row.sent) add_lateness(analysis, row, found);
  }
  for (const auto& [key, late] : found) {
    const PlaceId port = analysis.places[key.second].point;
    if (port != key.second && found.contains({key.first, port})) continue;
    Finding finding =
        finding_from(analysis, late.before, "late-join",
                     late.after_asking != 0 ? Severity::warning : Severity::info, Confidence::likely);
    finding.summary = fmt::format("{} joined {} while it was already flowing, and did not get {}",
                                  analysis.place_name(key.second), group_text(key.first),
                                  counted(finding.count, "message"));
    if (late.join) finding.evidence.push_back(*late.join);
    if (late.after_asking != 0)
      finding.details.push_back(
          fmt::format("{} of them were sent after it had asked to join", grouped(late.after_asking)));
    finding.fix = "if it needs them, have the sender wait until its receivers have had a first message";
    out.findings.push_back(std::move(finding));
  }
}

void describe_expiry(const Analysis& analysis, Finding& finding, const IpState::Seen& report) {
  const IpState::Querier& querier = analysis.ip->querier_of(*finding.point, *finding.mgid);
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

void expired_memberships(const Analysis& analysis, Conclusions& out) {
  for (const Tally& lost : tally(analysis, Outcome::missing, "querier-absent")) {
    if (!speaks_for_itself(analysis, *lost.rows[0])) continue;
    Finding finding = finding_from(analysis, lost, "querier-absent", Severity::error, Confidence::likely);
    finding.summary =
        fmt::format("{}'s membership of {} expired for lack of queries, and it missed {}",
                    analysis.place_name(lost.place), group_text(lost.mgid), counted(lost.count, "message"));
    if (const auto* report = analysis.ip->expired_report(*finding.point, lost.mgid, lost.when.from))
      describe_expiry(analysis, finding, *report);
    out.findings.push_back(std::move(finding));
  }
  // Where nobody is known to be the member, traffic that stops just as the last report runs out still tells.
  for (const Tally& silent : tally(analysis, Outcome::unknown, reason::kMembership)) {
    const Span& last = silent.rows[0]->spans.back();
    const PointId point = analysis.places[silent.place].point;
    if (!speaks_for_itself(analysis, *silent.rows[0]) || last.between.to != kForever ||
        last.between.from == kAlways)
      continue;
    const IpState::Seen* report = analysis.ip->expired_report(point, silent.mgid, silent.when.from);
    if (report == nullptr || last.between.from - report->time >
                                 2 * analysis.ip->querier_of(point, silent.mgid).membership_lifetime())
      continue;
    Finding finding =
        finding_from(analysis, silent, "querier-absent", Severity::warning, Confidence::possible);
    finding.summary =
        fmt::format("{} stopped getting {} when the last report for it ran out, with no query to renew it",
                    analysis.place_name(silent.place), group_text(silent.mgid));
    describe_expiry(analysis, finding, *report);
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace

void diagnose_ip_membership(const Analysis& analysis, Conclusions& out) {
  late_joins(analysis, out);
  expired_memberships(analysis, out);
}

}  // namespace mcscope::analyzer
