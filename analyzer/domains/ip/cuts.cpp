#include "analyzer/domains/ip/cuts.hpp"

#include <fmt/core.h>

#include "analyzer/domains/ip/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::ip {
namespace {

// How long forwarding may go on after a leave or a prune, and take to start after a report or a join.
constexpr Duration kStopping = 5 * kSecond;
constexpr Duration kStarting = kSecond;
// Between the stamps of a control frame and of a message that another host saw.
constexpr Duration kJitter = 2 * kMillisecond;
// The leaves or prunes that are tried for one message.
constexpr size_t kMostTried = 64;

template <class Entry>
std::span<const Entry> latest_of(std::span<const Entry> entries) {
  return entries.last(std::min(entries.size(), kMostTried));
}

// Whether the traffic comes back with `renewal`, or never without one. A hole that closes by itself is
// ordinary loss, and one that outlasts the renewal has another cause.
bool ends_with(const Seen* renewal, const FeedGap& gap) {
  if (renewal == nullptr) return gap.between.to == kForever;
  const Time resumed = std::min(gap.between.to, gap.stream.when.to);
  return renewal->time <= gap.between.to + kJitter && resumed <= renewal->time + kStarting + gap.quiet;
}

const Seen* first_after(const std::vector<Seen>& list, Time time) {
  const auto later = during(list, {time + 1, kForever});
  return later.empty() ? nullptr : &later.front();
}

bool is_about(const wire::PimRequest& request, const Stream& stream) {
  return request.source.empty() || request.source == stream.source;
}

// A join of the shared tree leaves a pruned source pruned.
bool undoes(const PimSeen& join, const PimSeen& prune, const Stream& stream) {
  return !join.request.prune && join.time > prune.time && is_about(join.request, stream) &&
         (!join.request.source.empty() || !prune.request.shared_tree);
}

}  // namespace

// A leave or a report that ran out makes a router prune, so those come first.
std::optional<Cut> Cuts::explain(const FeedGap& gap) const {
  if (auto cut = by_leave(gap)) return cut;
  if (auto cut = by_expiry(gap)) return cut;
  return by_prune(gap);
}

bool Cuts::is_neighbours(const Leave& leave, const FeedGap& gap) const {
  const Point& point = analysis_.points[gap.point];
  if (point.owns(leave.host) || point.clock.domain != analysis_.points[leave.point].clock.domain)
    return false;
  if (!leave.sources.empty() && std::ranges::count(leave.sources, gap.stream.source) == 0) return false;
  const std::set<Gid>& reporters = entry_or_empty(signalling_.reporters, {gap.point, gap.stream.group});
  return knows_reporter(point, gap.stream.group) || reporters.size() > reporters.count(leave.host);
}

std::optional<Cut> Cuts::by_leave(const FeedGap& gap) const {
  if (gap.between.from == kAlways) return std::nullopt;
  const std::vector<Seen>& reports = entry_or_empty(signalling_.reports, {gap.point, gap.stream.group});
  const Interval in_time{gap.between.from - kStopping, gap.onset + kJitter};
  for (const Leave& leave :
       latest_of(during(entry_or_empty(signalling_.leaves, gap.stream.group), in_time))) {
    if (!is_neighbours(leave, gap)) continue;
    const Seen* renewal = first_after(reports, leave.time);
    const bool answered_in_time = renewal != nullptr && renewal->time < gap.between.from;
    if (!answered_in_time && ends_with(renewal, gap))
      return Cut{.code = kSnoopingLeave, .leave = &leave, .renewal = renewal};
  }
  return std::nullopt;
}

std::optional<Cut> Cuts::by_expiry(const FeedGap& gap) const {
  const std::vector<Seen>& reports = entry_or_empty(signalling_.reports, {gap.point, gap.stream.group});
  const Querier& querier = signalling_.querier_of(gap.point, gap.stream.group);
  const bool flowed = gap.between.from != kAlways;
  const auto earlier = during(reports, {kAlways, flowed ? gap.between.from : gap.onset});
  const Seen* report = earlier.empty() ? nullptr : &earlier.back();
  const Seen* renewal = first_after(reports, report != nullptr ? report->time : kAlways);
  const Time onset = gap.onset;
  const auto unanswered =
      during(querier.queries, {report != nullptr ? report->time + 1 : kAlways, onset - querier.max_response});
  // Switches differ a little in when they time a membership out.
  const Duration overdue = querier.interval * 3 / 2;
  const bool still_asking = !unanswered.empty() && !during(querier.queries, {onset - overdue, onset}).empty();
  if (!ends_with(renewal, gap)) return std::nullopt;

  if (report == nullptr) {
    // Its last report came before the capture began.
    const bool pruned = flowed && still_asking &&
                        gap.between.from - unanswered.front().time <= querier.membership_lifetime() &&
                        knows_reporter(analysis_.points[gap.point], gap.stream.group) &&
                        neighbours_.shows_own_frames(analysis_, gap.point) && !gap.stream.qpn;
    return pruned
               ? std::optional(Cut{.code = kQueriesUnanswered, .unanswered = unanswered, .renewal = renewal})
               : std::nullopt;
  }
  if (onset - report->time < overdue) return std::nullopt;
  // A switch that went on forwarding for so long does not prune.
  if (flowed && gap.between.from - report->time > 2 * querier.membership_lifetime()) return std::nullopt;
  if (!still_asking) return Cut{.code = kQuerierAbsent, .report = report, .renewal = renewal};
  return Cut{.code = kQueriesUnanswered, .report = report, .unanswered = unanswered, .renewal = renewal};
}

// Routers repeat their prunes, and prune trees that do not carry the stream; neither stops anything.
bool Cuts::stops_forwarder(const PimSeen& prune, const std::vector<PimSeen>& all, const FeedGap& gap) const {
  const Mac asked = entry_or_empty(signalling_.routers, {gap.point, prune.request.upstream});
  const Stream::Sighting* sighting = gap.stream.sighting_at(gap.point);
  if (sighting == nullptr || gap.between.from == kAlways) return true;
  const auto forwarded = [&](const MarkingUse& use) {
    return use.when.contains(gap.between.from) &&
           (use.marking.source_mac == asked || use.marking.source_mac == 0);
  };
  if (asked != 0 && std::ranges::none_of(sighting->markings, forwarded)) return false;
  bool in_force = false;
  for (const PimSeen& before :
       latest_of(during(all, {prune.time - prune.request.hold_time, prune.time - kStopping}))) {
    if (before.request.source == prune.request.source && before.request.upstream == prune.request.upstream)
      in_force = before.request.prune;
  }
  return !(in_force && prune.request.shared_tree);
}

std::optional<Cut> Cuts::by_prune(const FeedGap& gap) const {
  const std::vector<PimSeen>& all = entry_or_empty(signalling_.pim, {gap.point, gap.stream.group});
  const Interval in_time{gap.between.from - kStopping, gap.onset + kJitter};
  for (const PimSeen& prune : latest_of(during(all, {std::max(in_time.from, kAlways), in_time.to}))) {
    if (!prune.request.prune || !is_about(prune.request, gap.stream) || !stops_forwarder(prune, all, gap))
      continue;
    const auto later = during(all, {prune.time, kForever});
    const auto join =
        std::ranges::find_if(later, [&](const PimSeen& each) { return undoes(each, prune, gap.stream); });
    const Seen* renewal = join == later.end() ? nullptr : &*join;
    if (renewal != nullptr && renewal->time < gap.between.from) continue;  // overridden
    // In dense mode a prune runs out by itself.
    const Seen lapse{prune.time + prune.request.hold_time, prune.at};
    if (ends_with(renewal, gap)) return Cut{.code = kPimPruned, .prune = &prune, .renewal = renewal};
    if (gap.between.to != kForever && ends_with(&lapse, gap)) return Cut{.code = kPimPruned, .prune = &prune};
  }
  return std::nullopt;
}

std::string Cuts::describe(const Cut& cut, const FeedGap& gap, Finding& finding) const {
  const Querier& querier = signalling_.querier_of(gap.point, gap.stream.group);
  const char* protocol = protocol_for(gap.stream.group);
  const std::string& name = analysis_.points[gap.point].name;
  std::string reason;
  if (cut.report != nullptr) {
    finding.evidence.push_back({cut.report->at, fmt::format("the last {} report, {} earlier", protocol,
                                                            duration_text(gap.onset - cut.report->time))});
  }
  if (cut.leave != nullptr) {
    const std::string host = cut.leave->host.short_text();
    finding.evidence.push_back(
        {cut.leave->at, fmt::format("{} leaves ({}); {} does not", host, protocol, name)});
    finding.fix = fmt::format(
        "turn off fast leave (immediate leave) on the switch port that {} shares with {}, and "
        "check that the VLAN has a querier",
        name, host);
    reason = fmt::format("the switch cut it off when {} left the group", host);
  } else if (cut.prune != nullptr) {
    const wire::PimRequest& request = cut.prune->request;
    const std::string router = cut.prune->router.short_text();
    const std::string entry = fmt::format(
        "({}, {})", request.source.empty() ? "*" : request.source.short_text(), request.group.short_text());
    finding.evidence.push_back(
        {cut.prune->at, fmt::format("{} asks {} to prune {}, and no router overrides it", router,
                                    request.upstream.short_text(), entry)});
    finding.fix = fmt::format(
        "check on {} and {} that they hold {}'s membership and which is the designated router: show ip "
        "igmp groups, show ip mroute",
        router, request.upstream.short_text(), name);
    reason = fmt::format("the router {} pruned {}", router, entry);
  } else if (!cut.unanswered.empty()) {
    if (cut.report == nullptr) finding.confidence = Confidence::possible;
    finding.evidence.push_back({cut.unanswered.front().at, "the first general query that it did not answer"});
    finding.fix = fmt::format(
        "let {} pass in both directions on {}: look for a firewall rule, or for rp_filter without a route to "
        "the querier",
        protocol, name);
    reason = fmt::format("it left {} unanswered and was pruned",
                         counted(cut.unanswered.size(), fmt::format("{} query", protocol),
                                 fmt::format("{} queries", protocol)));
  } else {
    if (const auto before = during(querier.queries, {kAlways, gap.onset}); before.empty()) {
      finding.details.emplace_back("the capture holds no general query before that");
    } else {
      finding.evidence.push_back(
          {before.back().at,
           fmt::format("the last general query; they were due every {}", duration_text(querier.interval))});
    }
    finding.fix = fmt::format("enable an {} querier on this VLAN, or turn snooping off", protocol);
    reason = "its membership expired for lack of queries";
  }
  if (cut.renewal != nullptr && gap.between.to != kForever)
    finding.evidence.push_back({cut.renewal->at, fmt::format("the traffic comes back with this {}",
                                                             cut.prune != nullptr ? "join" : "report")});
  return reason;
}

}  // namespace mcscope::analyzer::ip
