// What can still be said where a QP's completions were not recorded. Counters belong to the whole port, so
// they name no QP.
#include <fmt/core.h>

#include <set>

#include "analyzer/domains/host/findings/diagnoses.hpp"
#include "analyzer/domains/host/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::host {
namespace {

struct CounterMeaning {
  const char* name;
  Code code;
  std::string_view what;
  std::string_view fix;
};

constexpr std::array kCounters{
    CounterMeaning{"qkey_viol_cntr", kQkeyMismatch, "for their Q_Key",
                   "give the receiving QP and the senders the same Q_Key"},
    CounterMeaning{"bad_pkey_cntr", kPkeyMismatch, "for their P_Key",
                   "put the receiving QP in the senders' partition"},
    CounterMeaning{"out_of_buffer", kReceiveQueueEmpty, "for lack of a receive buffer",
                   "post more receive buffers, and sooner"}};

// What a point is known to have to do with RDMA multicast.
struct Involvement {
  std::set<Gid> groups;   // that arrived, or were attached to
  uint64_t arrived = 0;   // packets from other hosts
  bool mirrored = false;  // our own QP moves the counters too
};

std::vector<Involvement> involvement_of(const Analysis& analysis, const HostState& state) {
  std::vector<Involvement> points(analysis.points.size());
  std::set<std::pair<PointId, Gid>> recorded;
  std::set<const QpState*> blocked;
  for (const Obstacle& obstacle : state.obstacles) blocked.insert(&state.qps[obstacle.qp]);
  std::set<Gid> flowing;
  for (const Stream& stream : analysis.streams) flowing.insert(stream.mgid);
  for (const QpState& qp : state.qps) {
    const QueueState* queue = state.queue_of(qp);
    const bool explained = blocked.contains(&qp);
    for (const Attachment& attachment : qp.attachments) {
      // Its own records say more than the port's counters.
      if (queue != nullptr && !qp.hidden &&
          (explained || queue->polled != kAlways || flowing.contains(attachment.mgid))) {
        recorded.emplace(qp.point, attachment.mgid);
      } else if (analysis.options.groups.admits(attachment.mgid)) {
        points[qp.point].groups.insert(attachment.mgid);
      }
    }
  }
  for (const Row& row : analysis.rows) {
    const Stream& stream = analysis.streams[row.stream];
    const Place& place = analysis.places[row.place];
    // A group that is merely flooded to the port is for none of its QPs.
    const bool unwanted = std::ranges::all_of(
        row.memberships, [](const Membership& m) { return m.left && m.when.to == kAlways; });
    if (!stream.qpn || row.received == 0 || unwanted || stream.sender_point == place.point) continue;
    if (place.kind == PlaceKind::wire && recorded.contains({place.point, stream.mgid})) continue;
    // With nothing to compare them with, completions do not show what was lost.
    if (place.kind == PlaceKind::qp && stream.sightings.size() > 1) continue;
    points[place.point].groups.insert(stream.mgid);
    if (place.kind == PlaceKind::wire) points[place.point].arrived += row.received;
  }
  for (const Place& place : analysis.places) points[place.point].mirrored |= place.kind == PlaceKind::mirror;
  return points;
}

bool has_host_finding(const Analysis& analysis, const Conclusions& out, PointId point, Code code = {}) {
  const auto fits = [&](const Finding& one) {
    return one.point == point && (code.empty() ? one.severity != Severity::info : one.code == code);
  };
  return std::ranges::any_of(analysis.findings, fits) || std::ranges::any_of(out.findings, fits);
}

std::string_view reason_text(wire::QpHidden::Reason reason) {
  switch (reason) {
    case wire::QpHidden::Reason::device_memory: return "its buffers are not in the host's memory";
    case wire::QpHidden::Reason::work_queues: return "it receives through RSS work queues";
    default: return "the program reads the adapter's queues directly";
  }
}

}  // namespace

void diagnose_counters(const Analysis& analysis, const HostState& state, Conclusions& out) {
  if (state.counters.empty()) return;
  const std::vector<Involvement> points = involvement_of(analysis, state);
  for (PointId point = 0; point < points.size(); ++point) {
    const Involvement& involved = points[point];
    if (involved.groups.empty() || involved.mirrored) continue;
    const std::string& name = analysis.points[point].name;
    for (const CounterMeaning& meaning : kCounters) {
      const CounterRise* counter = state.counter(point, meaning.name);
      if (counter != nullptr && counter->unattributed != 0) {
        out.open_questions.push_back(
            {fmt::format(
                 "{}'s {} rose by {} while the capture itself overflowed, and it cannot tell the capture's "
                 "queue from the programs'",
                 name, meaning.name, grouped(counter->unattributed)),
             "start the receiver under `mcscope run`, or capture with --group or --headers-only"});
      }
      if (counter == nullptr || counter->rise == 0 || has_host_finding(analysis, out, point, meaning.code))
        continue;
      const bool matches = counter->rise == involved.arrived;
      out.findings.push_back(
          {.code = meaning.code,
           .severity = matches ? Severity::error : Severity::warning,
           .confidence = matches ? Confidence::likely : Confidence::possible,
           .summary = fmt::format("{}'s port refused {} {}{}", name, counted(counter->rise, "packet"),
                                  meaning.what, matches ? ", as many as arrived of RDMA multicast" : ""),
           .fix = fmt::format("{}; to find the QP, start the receiver under `mcscope run`", meaning.fix),
           .mgid = matches && involved.groups.size() == 1 ? std::optional(*involved.groups.begin())
                                                          : std::nullopt,
           .point = point,
           .count = counter->rise,
           .evidence = {{counter->at, fmt::format("{} begins to rise", meaning.name)}},
           .details = {fmt::format("{} is shared by the port's QPs, and counts unicast too", meaning.name)},
           .when = counter->when});
    }
    const CounterRise* delivered = state.counter(point, "rdma_recvs");
    if (delivered != nullptr && delivered->rise == 0 && involved.arrived != 0 &&
        !has_host_finding(analysis, out, point)) {
      out.open_questions.push_back(
          {fmt::format("{} of {} reached {}, and its rdma_recvs shows that no QP received any: none is "
                       "attached, or it has no buffer",
                       counted(involved.arrived, "packet"),
                       involved.groups.size() == 1 ? group_text(*involved.groups.begin()) : "RDMA multicast",
                       name),
           "attaches older than the capture cannot be listed: restart the receiver under `mcscope run`"});
    }
  }
}

void ask_about_unseen(const Analysis& analysis, const HostState& state, Conclusions& out) {
  std::vector<std::string> silent;
  for (const QpState& qp : state.qps) {
    const auto asked_for = [&](const Attachment& one) { return analysis.options.groups.admits(one.mgid); };
    if (!qp.tapped || std::ranges::none_of(qp.attachments, asked_for)) continue;
    if (qp.hidden) {
      out.open_questions.push_back({fmt::format("what {} received is unknown: {}", qp_text(analysis, qp),
                                                reason_text(qp.hidden->record.reason)),
                                    "compare the program's own count with the port's row"});
    } else if (analysis.streams.empty() && !qp.addresses_groups &&
               !has_host_finding(analysis, out, qp.point)) {
      silent.push_back(qp_text(analysis, qp));
    }
  }
  if (!silent.empty()) {
    out.open_questions.push_back(
        {fmt::format("{} received nothing while attached, and no input shows that anything was sent",
                     listed(silent)),
         "record the sender too, with `mcscope run` or `mcscope capture`"});
  }
}

}  // namespace mcscope::analyzer::host
