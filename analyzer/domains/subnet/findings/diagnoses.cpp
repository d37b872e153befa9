#include <fmt/core.h>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/subnet/domain.hpp"
#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The finding that accounts for a tally: the one about its port, else the one about its group.
Finding* finding_for(const FabricCase& of, Code code, const Tally& sum) {
  const Point& point = of.analysis.point_of(sum.place);
  Finding* best = nullptr;
  int best_fit = 0;
  for (Finding& finding : of.out.findings) {
    if (finding.code != code) continue;
    const bool its_group = finding.mgid && (stands_for(*finding.mgid, sum.mgid) || code == kSimilarGroup);
    if (finding.mgid && !its_group) continue;
    const bool its_port = finding.gid && point.owns(*finding.gid);
    if (code == kRouteMissing && !its_port && finding.gid) continue;
    if (const int fit = 1 + (its_group ? 1 : 0) + (its_port ? 2 : 0); fit > best_fit) {
      best = &finding;
      best_fit = fit;
    }
  }
  return best;
}

// One break may cut off many ports, and its finding is about only one of them. Null if the way is whole at
// the end.
Finding* lasting_break(const FabricCase& of, const Tally& sum) {
  const Stream& stream = of.analysis.streams[sum.rows.front()->stream];
  const auto steps = route_steps(of.analysis, stream, kForever);
  const auto broken = std::ranges::find_if(steps, [&](const Journey::Step& step) {
    return step.cause == kRouteMissing && step.place == of.analysis.places[sum.place].point;
  });
  if (broken == steps.end()) return nullptr;
  const auto sender = sender_port_of(of.fabric, stream);
  Finding* best = nullptr;
  int best_fit = 0;
  for (Finding& finding : of.out.findings) {
    // Only a passing fault has a time.
    if (finding.code != kRouteMissing || finding.when || !finding.mgid ||
        !stands_for(*finding.mgid, sum.mgid))
      continue;
    const bool same_entry = finding.evidence.front().note == broken->text;
    const bool at_sender = sender && finding.gid && finding.gid->guid() == sender->guid();
    if (const int fit = 1 + (at_sender ? 1 : 0) + (same_entry ? 2 : 0); fit > best_fit) {
      best = &finding;
      best_fit = fit;
    }
  }
  return best;
}

// A table that was wrong for a while, and is right at the end.
Finding passing_fault(const FabricCase& of, Code code, const Tally& sum) {
  Finding finding = finding_from(of.analysis, sum, code, Confidence::likely);

  finding.summary =
      fmt::format("{} for {}: {}", of.analysis.place_name(sum.place), group_text(sum.mgid), code->title);
  finding.fix = fmt::format("see `mcscope analyze --timeline` and `mcscope explain {}`", code);
  for (const auto& step :
       route_steps(of.analysis, of.analysis.streams[sum.rows.front()->stream], sum.when.from)) {
    if (step.cause != code || step.place != of.analysis.places[sum.place].point) continue;
    finding.summary = fmt::format("for a time, {} did not reach {} as it should: {}", group_text(sum.mgid),
                                  step.where, step.text);
    finding.evidence.push_back({step.frames.front(), "the switch's entry at that time"});
    finding.fix = "look in the SM's log for failed table writes or links that changed at that time";
  }
  finding.count = 0;
  return finding;
}

// Adds to each finding what it cost in the ledger.
void add_losses(const FabricCase& of) {
  static constexpr std::array<Code, 12> kCodes = {
      kJoinRejected, kJoinUnanswered, kMlidExhausted, kPortGroupLimit, kSharedJoinLeft, kMembershipLost,
      kGroupDeleted, kSendOnlyMember, kSimilarGroup,  kMlidStale,      kRouteMissing,   kRouteLoop};
  constexpr size_t kCountingJoins = 4;
  constexpr size_t kMostEvidence = 8;
  absl::flat_hash_set<size_t> counting_packets;
  for (size_t index = 0; index < kCodes.size(); ++index) {
    const Code code = kCodes[index];
    const bool doubled = code == kRouteLoop;
    absl::flat_hash_set<std::pair<PointId, Gid>> counted_at;  // a point's QPs miss what its wire misses
    for (const Tally& sum : tally(of.analysis, doubled ? Outcome::duplicated : Outcome::missing, code)) {
      Finding* finding = finding_for(of, code, sum);
      if (finding == nullptr && code == kRouteMissing) finding = lasting_break(of, sum);
      if (finding == nullptr) finding = &of.out.findings.emplace_back(passing_fault(of, code, sum));
      finding->severity = Severity::error;
      finding->details.push_back(fmt::format(
          "{} {} {} of {}", of.analysis.place_name(sum.place), doubled ? "got" : "missed",
          doubled ? counted(sum.count, "extra copy", "extra copies") : counted(sum.count, "packet"),
          group_text(sum.mgid)));
      if (!sum.evidence.empty() && finding->evidence.size() < kMostEvidence)
        finding->evidence.push_back(sum.evidence.front());
      if (index < kCountingJoins ||
          !counted_at.insert({of.analysis.places[sum.place].point, sum.mgid}).second)
        continue;
      if (counting_packets.insert(static_cast<size_t>(finding - of.out.findings.data())).second)
        finding->count = 0;
      finding->count += sum.count;
    }
  }
}

}  // namespace

std::string name_groups(std::vector<Gid> groups, Finding& finding) {
  constexpr size_t kMostNamed = 4;
  std::ranges::sort(groups);
  groups.erase(std::unique(groups.begin(), groups.end()), groups.end());
  if (groups.empty()) return "a group";
  if (groups.size() == 1) return group_text(*(finding.mgid = groups.front()));
  std::vector<std::string> names(groups.size());
  for (size_t index = 0; index < std::min(groups.size(), kMostNamed + 1); ++index)
    names[index] = group_text(groups[index]);
  finding.details.push_back("the groups: " + listed(names, kMostNamed));
  return counted(groups.size(), "group");
}

void diagnose_fabric(const Analysis& analysis, Conclusions& out) {
  if (!analysis.fabric) return;
  const FabricCase of{analysis, *analysis.state<SubnetState>(), out};
  for (const auto diagnosis :
       {diagnose_refusals, diagnose_silence, diagnose_pool, diagnose_outages, diagnose_send_only,
        diagnose_similar_groups, diagnose_stale_mlids, diagnose_shared_mlids, diagnose_routes, add_losses}) {
    diagnosis(of);
  }
  out.open_questions.insert(out.open_questions.end(), of.fabric.unread.begin(), of.fabric.unread.end());
}

}  // namespace mcscope::analyzer
