// What a recording cannot show, because one of its host taps did not work.
#include <fmt/core.h>

#include <set>

#include "analyzer/domains/host/findings/diagnoses.hpp"
#include "base/text.hpp"
#include "wire/events/host.hpp"

namespace mcscope::analyzer::host {
namespace {

// Of the programs that only the kernel's tables show.
struct UnseenPrograms {
  std::set<PointId> any;
  std::set<PointId> started;  // during the recording, and not merely to send
};

UnseenPrograms unseen_programs(const Analysis& analysis, const HostState& state) {
  std::set<const QpState*> senders;
  for (const Stream& stream : analysis.streams) senders.insert(state.sender_of(stream, stream.when.from));
  UnseenPrograms unseen;
  for (const QpState& qp : state.qps) {
    if (qp.tapped || qp.of_agent || qp.pid == 0 || qp.raw_packet) continue;
    unseen.any.insert(qp.point);
    if (qp.life.from != kAlways && !senders.contains(&qp)) unseen.started.insert(qp.point);
  }
  return unseen;
}

// The probes would have shown what the programs that started did. Older attaches are unknown with them too.
void ask_about_attaches(const Analysis& analysis, const HostState& state, const UnseenPrograms& unseen,
                        Conclusions& out) {
  std::set<PointId> unlisted;
  for (const TapFailure& failure : state.tap_failures) {
    if (failure.tap == wire::host_tap::kTables || failure.tap == wire::host_tap::kResources)
      unlisted.insert(failure.point);
  }
  std::map<std::string, std::set<PointId>> by_reason;
  for (const TapFailure& failure : state.tap_failures) {
    if (failure.tap == wire::host_tap::kAttach &&
        (unseen.started.contains(failure.point) || unlisted.contains(failure.point)))
      by_reason[failure.reason].insert(failure.point);
  }
  for (const auto& [reason, points] : by_reason) {
    out.open_questions.push_back(
        {fmt::format("what verbs programs on {} attached to is unknown, since the attach tap failed: {}",
                     points_text(analysis, {points.begin(), points.end()}), reason),
         "start the receivers under `mcscope run`, which needs no kernel probes"});
  }
}

}  // namespace

void state_tap_failures(const Analysis& analysis, const HostState& state, Conclusions& out) {
  if (state.tap_failures.empty()) return;
  const UnseenPrograms unseen = unseen_programs(analysis, state);
  const bool only_udp =
      !analysis.streams.empty() &&
      std::ranges::none_of(analysis.streams, [](const Stream& one) { return one.qpn.has_value(); });
  const auto udp_was_asked_for = [&](const TapFailure& failure) {
    return !analysis.options.groups.empty() || !analysis.places[failure.point].only_groups.empty();
  };
  if (!only_udp || !std::ranges::all_of(state.tap_failures, udp_was_asked_for))
    ask_about_attaches(analysis, state, unseen, out);

  std::set<PointId> completions_seen;
  for (const Coverage& known : out.coverage) {
    if (known.checked) completions_seen.insert(known.points.begin(), known.points.end());
  }
  std::map<std::tuple<Coverage::Stage, std::string, PointId>, std::set<std::string>> taps;
  for (const auto& [point, tap, reason] : state.tap_failures) {
    // Counters only stand in for the completions of verbs programs.
    if (tap != wire::host_tap::kCounters && tap != wire::host_tap::kKeyViolations) {
      taps[{Coverage::Stage::join, reason, point}].insert(tap);
    } else if (!completions_seen.contains(point) && (!only_udp || unseen.any.contains(point))) {
      taps[{Coverage::Stage::qp, reason, point}].insert(tap);
    }
  }
  std::map<std::pair<Coverage::Stage, std::string>, std::vector<PointId>> points;
  for (const auto& [key, names] : taps) {
    const auto& [stage, reason, point] = key;
    const std::string note =
        fmt::format("the {} {} failed: {}", listed({names.begin(), names.end()}, names.size()),
                    names.size() == 1 ? "tap" : "taps", reason);
    points[{stage, note}].push_back(point);
  }
  for (auto& [key, at] : points) out.coverage.push_back({key.first, false, std::move(at), key.second});
}

}  // namespace mcscope::analyzer::host
