#include "analyzer/domains/recording/link_down.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/core/feed.hpp"
#include "analyzer/core/tally.hpp"
#include "analyzer/domains/recording/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

// The kernel may report a lost carrier a second late. Afterwards spanning tree may take 50 s to forward
// again.
constexpr Duration kNoticedWithin = 2 * kSecond;
constexpr Duration kForwardsWithin = 60 * kSecond;

}  // namespace

void LinkOutages::observe(const Observation& seen, const wire::CaptureDrops& record) {
  if (record.reason != wire::CaptureDrops::kLinkDown) return;
  const Interval when{seen.time - std::clamp<Duration>(record.age, 0, kForever / 4), seen.time};
  std::vector<LinkOutage>& outages = outages_[seen.point];
  // Each look at the link gives a record.
  if (outages.empty() || when.from - outages.back().when.to > 10 * kMillisecond)
    outages.push_back({when, seen.at});
  outages.back().when.to = std::max(outages.back().when.to, when.to);
}

void LinkOutages::add_to(std::vector<TimelineEvent>& timeline) const {
  for (const auto& [point, outages] : outages_) {
    for (const LinkOutage& outage : outages) {
      timeline.push_back({.time = outage.when.from,
                          .kind = "link",
                          .text = fmt::format("{}'s link is down for {}", analysis_.points[point].name,
                                              duration_text(outage.when.to - outage.when.from)),
                          .point = point,
                          .at = outage.at});
    }
  }
}

// `gap` lies between the arrivals around what was sent at `when`.
bool LinkOutages::near(PointId point, const Interval& when, const Interval& gap) const {
  const auto found = outages_.find(point);
  if (found == outages_.end()) return false;
  const Duration doubt = analysis_.points[point].clock.uncertainty;
  const auto first = std::ranges::lower_bound(found->second, when.from - kForwardsWithin, {},
                                              [](const LinkOutage& outage) { return outage.when.to; });
  for (auto outage = first; outage != found->second.end() && outage->when.from - kNoticedWithin <= when.to;
       ++outage) {
    if (when.overlaps({outage->when.from - doubt, outage->when.to + doubt})) return true;
    // A feed that does not come back with the link has a further cause.
    const bool comes_back = gap.to <= outage->when.to + kForwardsWithin;
    if (gap.overlaps(outage->when) && (when.from < outage->when.from || comes_back)) return true;
  }
  return false;
}

bool LinkOutages::explain(const Misdelivery& message) const {
  if (outages_.empty() || message.reached_port == true) return false;
  const Interval when{message.time, message.time};
  if (near(analysis_.places[message.place].point, when, message.between)) return true;
  const auto sender = message.stream.sender_point;
  return sender && message.ports_reached == 0 && near(*sender, when, message.between);
}

void LinkOutages::describe(Finding& finding, PointId point) const {
  const std::vector<LinkOutage>& outages = outages_.at(point);
  const std::string& name = analysis_.points[point].name;
  Duration total = 0;
  std::vector<Evidence> evidence;
  for (const LinkOutage& outage : outages) {
    const Duration length = outage.when.to - outage.when.from;
    total += length;
    if (evidence.size() < 4)
      evidence.push_back({outage.at, "the link was down for up to " + duration_text(length)});
  }
  finding.evidence.insert(finding.evidence.begin(), evidence.begin(), evidence.end());
  finding.summary = fmt::format("{}'s link was down {}for up to {}", name,
                                outages.size() > 1 ? counted(outages.size(), "time") + ", in all " : "",
                                duration_text(total));
  finding.fix = fmt::format(
      "check {}'s cable, transceivers and switch port; its kernel log and the switch's log say why the link "
      "went down",
      name);
  finding.fault = name;
  if (!finding.when) finding.when = {outages.front().when.from, outages.back().when.to};
}

// No message is known to be lost, but nothing shows that none was sent.
bool LinkOutages::may_have_missed(PointId point) const {
  return std::ranges::any_of(analysis_.rows, [&](const Row& row) {
    if (analysis_.places[row.place].point != point) return false;
    const Stream& stream = analysis_.streams[row.stream];
    const auto elsewhere = [&](const Stream::Sighting& seen) {
      return analysis_.places[seen.place].point != point;
    };
    const bool unseen = stream.sender_point == point || std::ranges::none_of(stream.sightings, elsewhere);
    if (!unseen && row.unknown == 0) return false;
    // One that should never rest was still running, even if the link is seen to be down a little later.
    const bool runs_on = (stream.feed && stream.feed->has_heartbeats && !stream.feed->ended) ||
                         std::ranges::any_of(row.memberships, &Membership::expected);
    return near(point, stream.when, {stream.when.from, runs_on ? kForever : stream.when.to});
  });
}

void LinkOutages::diagnose(Conclusions& out) const {
  if (outages_.empty()) return;
  std::set<PointId> blamed;
  for (const Tally& lost : tally(analysis_, Outcome::missing, kLinkDown)) {
    if (!speaks_for_itself(analysis_, *lost.rows[0])) continue;
    const PointId receiver = analysis_.places[lost.place].point;
    const auto sender = analysis_.streams[lost.rows[0]->stream].sender_point;
    const bool at_sender = sender && outages_.contains(*sender) && !near(receiver, lost.when, lost.when);
    const PointId point = at_sender ? *sender : receiver;
    if (!outages_.contains(point)) continue;
    Finding finding = finding_from(analysis_, lost, kLinkDown, Confidence::proven);
    describe(finding, point);
    finding.summary +=
        fmt::format(", so {} missed {} of {} to {}", at_sender ? analysis_.place_name(lost.place) : "it",
                    grouped(lost.count), counted(lost.sent, "message"), group_text(lost.mgid));
    out.findings.push_back(std::move(finding));
    blamed.insert(point);
  }
  for (const auto& [point, outages] : outages_) {
    if (blamed.contains(point)) continue;
    const bool at_stake = may_have_missed(point);
    Finding finding{.code = kLinkDown,
                    .severity = at_stake ? Severity::warning : Severity::info,
                    .confidence = Confidence::proven,
                    .point = point};
    describe(finding, point);
    finding.summary += at_stake ? " while its feed ran; no capture shows how many messages that cost"
                                : "; no message is known to have been lost by that";
    out.findings.push_back(std::move(finding));
  }
}

}  // namespace mcscope::analyzer
