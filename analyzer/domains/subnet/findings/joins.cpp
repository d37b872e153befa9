// Joins that the SA refused, or that got no answer.
#include <fmt/core.h>

#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "analyzer/domains/subnet/state/refusals.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace mad = wire::mad;

// One port's failed joins with one cause.
struct Failures {
  Finding finding;
  std::vector<Gid> groups;
  std::string reason;

  void add(const Transaction& transaction) {
    const Join& join = transaction.join;
    groups.push_back(join.mgid);
    ++finding.count;
    // A refusal shows in its reply, and silence in the request.
    const bool refused = finding.code != kJoinUnanswered;
    for (const auto& seen : transaction.sightings) {
      if (const FrameRef at = refused ? seen.reply : seen.request; at.frame != 0)
        finding.frames.push_back(at);
    }
    finding.when = Interval{finding.when ? finding.when->from : join.time, join.time};
  }

  void charge(const FabricCase& of, const Gid& port) {
    const auto its_own = [&](const Cost& cost) {
      return cost.group != nullptr && cost.is_at(port) && std::ranges::count(groups, cost.group->mgid) > 0;
    };
    of.costs.charge(finding, its_own, Costs::Count::as_it_is);
  }
};

Finding finding_of(const FabricCase& of, const Refusal& refusal, const Gid& port, bool routine) {
  Finding finding =
      of.about(refusal.code, routine ? Severity::info : Severity::error, refusal.confidence, port);
  finding.fix = routine ? "nothing, unless a receiver should have joined by then" : refusal.fix;
  finding.evidence = refusal.evidence;
  finding.fault = refusal.code == kJoinRejected ? refusal.reason : "";
  return finding;
}

// Descriptions in a log are often an adapter's default, which many ports share.
std::string port_text(const SubnetState& fabric, const std::optional<Gid>& port) {
  if (!port) return "a port";
  return fabric.port_of(*port) ? fabric.name_of(*port) : fabric.full_name_of(*port);
}

std::string holdings_text(const FabricCase& of, const Gid& port, const PoolUse& use) {
  const auto held =
      std::ranges::find(use.holders, port.guid(), [](const auto& holder) { return holder.gid.guid(); });
  std::string text =
      fmt::format("it holds {}", counted(held == use.holders.end() ? 0 : held->groups, "group"));
  const auto other =
      std::ranges::find_if(use.holders, [&](const auto& holder) { return holder.gid.guid() != port.guid(); });
  if (other != use.holders.end())
    text += fmt::format(" and {} holds {}", of.fabric.name_of(other->gid), grouped(other->groups));
  if (const auto size = pool_size(of.fabric))
    text += fmt::format(", with {} of {} MLIDs in use", grouped(use.used), grouped(*size));
  return text;
}

// Whether the SM's side shows a requester that timed out, where the requester's own does not show an answer.
bool retried_in_vain(const FabricCase& of, const Transaction& transaction) {
  bool retried = false;
  for (const Transaction::Sighting& seen : transaction.sightings) {
    if (seen.requests < 2 && transaction.sightings.size() == 1) return false;
    if (!of.fabric.points.at(seen.point).at_sm && seen.replies > 0) return false;
    const bool piled_up = seen.requests >= 3 && seen.last_request - seen.first_request < 20 * kMillisecond;
    retried = retried || seen.retried_after_reply || (piled_up && seen.replies > 0);
  }
  return retried;
}

// Where the request or its reply died. The first is a key that tells the cases apart.
struct Silence {
  int kind = 0;
  Confidence confidence = Confidence::proven;
  std::string_view reason;
  std::string_view fix;
};

Silence judge_silence(const FabricCase& of, const Transaction& transaction) {
  constexpr std::string_view kCheckWayBack =
      "check the links from the SM to the port, and the port's VL15 and P_Key counters";
  constexpr std::string_view kCheckSm =
      "check that the SM is running and not overloaded: `sminfo`, and its log";
  if (transaction.join.result != Join::Result::unanswered && !transaction.reply_lost()) {
    return {7, Confidence::possible, "the SM read the request and its retries at once, so it had stalled",
            kCheckSm};
  }
  if (transaction.join.result != Join::Result::unanswered) {
    return {0, Confidence::likely,
            "the SM answered, yet the port asked again, so the reply was lost on its way", kCheckWayBack};
  }
  const Transaction::Sighting* at_sm = nullptr;
  const Transaction::Sighting* at_port = nullptr;
  for (const auto& seen : transaction.sightings)
    (of.fabric.points.at(seen.point).at_sm ? at_sm : at_port) = &seen;
  if (transaction.sm_status) {
    const bool late = at_port != nullptr && at_port->requests > 1 &&
                      transaction.answered > at_port->last_request &&
                      (at_port->replies > 0 || (at_sm != nullptr && !at_sm->retried_after_reply));
    if (late) return {1, Confidence::likely, "the SM answered only after the port had given up", kCheckSm};
    return {2, Confidence::proven, "the SM answered, and the reply was lost on its way back", kCheckWayBack};
  }
  if (at_sm != nullptr)
    return {3, Confidence::proven, "the request reached the SM's port, and the SM did not answer", kCheckSm};

  const Time time = transaction.join.time;
  const auto next = std::ranges::upper_bound(of.fabric.sm_starts, time, {}, &SmStart::time);
  for (const auto& [id, point] : of.fabric.points) {
    const bool comparable = at_port != nullptr && of.analysis.points[id].clock.domain ==
                                                      of.analysis.points[at_port->point].clock.domain;
    if (!point.at_sm || !comparable ||
        !(point.when.contains(time) || of.analysis.places[id].watched.contains(time)))
      continue;
    if (next != of.fabric.sm_starts.end() && next->restart && next->time - time < 60 * kSecond) {
      return {4, Confidence::likely,
              "the SM never saw the request, and it restarted soon after, so it may have been down",
              kCheckSm};
    }
    return {5, Confidence::likely, "the request never reached the SM",
            "check the links from the port to the SM, and the port's SM LID (`ibstat`)"};
  }
  return {6, Confidence::proven, "these inputs cannot tell whether the request or the reply was lost",
          "record the SM's host too; check that an SM is running with `sminfo`"};
}

}  // namespace

void diagnose_refusals(const FabricCase& of) {
  std::map<std::tuple<Gid, Code, std::string_view, std::string_view, bool>, Failures> failures;
  absl::flat_hash_set<std::pair<uint64_t, Gid>> captured;
  for (const auto& [id, refusal] : of.fabric.refusals) {
    const Transaction& transaction = of.fabric.transactions[id];
    const Join& join = transaction.join;
    if (join.leave || !of.chosen(of.fabric.groups[transaction.group])) continue;
    captured.insert({join.gid.guid(), join.mgid});
    captured.insert({join.gid.guid(), Gid{}});
    if (refusal.code == kMlidExhausted || refusal.code == kSmAbsent) continue;
    const bool routine = is_routine(refusal, transaction.request.join_state) ||
                         (refusal.cause == "components" && is_for_routers(join.mgid));
    const auto [entry, added] =
        failures.try_emplace({join.gid, refusal.code, refusal.cause, refusal.field, routine});
    if (added) {
      entry->second = {finding_of(of, refusal, join.gid, routine), {}, refusal.reason};
      auto& evidence = entry->second.finding.evidence;
      const uint16_t status = join.status.value_or(transaction.sm_status.value_or(0));
      if (join.reply.frame != 0) {
        evidence.insert(evidence.begin(), {join.reply, fmt::format("the SA answers {:#06x}, {}", status,
                                                                   mad::status_text(status))});
      }
      if (join.request.frame != 0) {
        evidence.insert(evidence.begin(),
                        {join.request, fmt::format("joins {} as {}", group_text(join.mgid),
                                                   mad::join_state_text(transaction.request.join_state))});
      }
    }
    entry->second.add(transaction);
  }

  for (size_t line = 0; line < of.fabric.log.size(); ++line) {
    const LoggedError& logged = of.fabric.log[line];
    const Gid mgid = logged.mgid.value_or(Gid{});
    if (captured.contains({logged.port_guid, mgid}) || !of.analysis.options.groups.admits(mgid)) continue;
    const auto refusal = judge_logged(of.fabric, line);
    if (!refusal || refusal->code != kJoinRejected || (logged.port_guid == 0 && !captured.empty())) continue;
    const Gid port = Gid::from_halves(of.fabric.subnet_prefix, logged.port_guid);
    const bool routine = refusal->cause == "no-such-group";
    const auto [entry, added] =
        failures.try_emplace({port, refusal->code, refusal->cause, refusal->field, routine});
    Finding& finding = entry->second.finding;
    if (added) {
      entry->second = {finding_of(of, *refusal, port, routine), {}, refusal->reason};
      finding.evidence.insert(finding.evidence.begin(), {logged.at, fmt::format("ERR {:04X}", logged.error)});
      if (logged.port_guid == 0) finding.gid.reset();
    }
    ++finding.count;
    if (logged.mgid) entry->second.groups.push_back(mgid);
  }

  std::map<std::string, size_t> ports;  // by fault
  for (const auto& [key, failed] : failures)
    ports[failed.finding.fault] += failed.finding.severity != Severity::info ? 1 : 0;
  std::optional<PoolUse> use;
  for (auto& [key, failed] : failures) {
    Finding& finding = failed.finding;
    if (const size_t alike = ports[finding.fault]; alike > 1 && finding.severity != Severity::info)
      finding.details.push_back(fmt::format("{} were refused in this way", counted(alike, "port")));
    const std::string groups = name_groups(failed.groups, finding);
    finding.summary =
        fmt::format("{} was refused {}: {}", port_text(of.fabric, finding.gid), groups, failed.reason);
    if (finding.code == kPortGroupLimit) {
      if (!use) use = pool_use(of.fabric, kForever);
      finding.summary += "; " + holdings_text(of, std::get<Gid>(key), *use);
    }
    failed.charge(of, std::get<Gid>(key));
    of.report(std::move(finding));
  }
}

void diagnose_silence(const FabricCase& of) {
  std::map<std::tuple<Gid, bool, int>, Failures> failures;
  for (const Transaction& transaction : of.fabric.transactions) {
    const Join& join = transaction.join;
    const bool unanswered = join.result == Join::Result::unanswered;
    if (!unanswered && !retried_in_vain(of, transaction)) continue;
    if (!of.chosen(of.fabric.groups[transaction.group]) ||
        code_of_silence(of.fabric, transaction) == kSmAbsent)
      continue;
    const Silence silence = judge_silence(of, transaction);
    const auto [entry, added] = failures.try_emplace({join.gid, join.leave, silence.kind});
    Finding& finding = entry->second.finding;
    if (added) {
      finding = of.about(kJoinUnanswered, unanswered && !join.leave ? Severity::error : Severity::warning,
                         silence.confidence, join.gid);
      finding.fix = silence.fix;
      finding.fault = silence.reason;
      entry->second.reason = silence.reason;
      for (const auto& seen : transaction.sightings) {
        const std::string& point = of.analysis.points[seen.point].name;
        if (seen.requests > 0)
          finding.evidence.push_back({seen.request, fmt::format("the request, seen {} at {}",
                                                                counted(seen.requests, "time"), point)});
        if (seen.replies > 0)
          finding.evidence.push_back(
              {seen.reply, fmt::format("the reply, seen {} at {}", counted(seen.replies, "time"), point)});
      }
      if (transaction.accepted() && !join.leave)
        finding.details.emplace_back("the SM holds the port as a member, whether or not the port knows");
    }
    entry->second.add(transaction);
  }
  for (auto& [key, failed] : failures) {
    const auto& [port, leave, kind] = key;
    const std::string groups = name_groups(failed.groups, failed.finding);
    failed.finding.summary =
        fmt::format("{} got no answer in time when it asked to {} {}: {}", of.fabric.name_of(port),
                    leave ? "leave" : "join", groups, failed.reason);
    if (!leave) failed.charge(of, port);
    of.report(std::move(failed.finding));
  }
}

}  // namespace mcscope::analyzer
