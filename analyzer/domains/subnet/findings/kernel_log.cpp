// Failed joins and attaches as the hosts' kernels logged them.
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "analyzer/core/kinds.hpp"
#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/subnet/findings/diagnoses.hpp"
#include "analyzer/domains/subnet/kinds.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

using KernelKind = FabricFacts::KernelLine::Kind;

// What one netdev logged about one group, since it last succeeded.
struct KernelFailure {
  const KernelLogged* first = nullptr;
  Code code;
  int error = 0;
  uint64_t count = 0;
  bool mended = false;
};

using KernelFailures = std::map<std::tuple<std::string, std::string, Gid>, KernelFailure>;

bool is_routine_failure(const KernelLogged& logged) {
  // The kernel tries again at once after a port event, and gives up a join that is no longer wanted.
  if (logged.error == ENETRESET || logged.error == EINTR) return true;
  // Older kernels do not say "sendonly".
  return logged.error == EINVAL && (logged.send_only || (logged.mgid && is_for_routers(*logged.mgid)));
}

KernelFailures failures_in(const std::vector<KernelLogged>& log) {
  KernelFailures failures;
  int attach_error = 0;
  for (const KernelLogged& logged : log) {
    const std::tuple key{logged.host, logged.netdev, logged.mgid.value_or(Gid{})};
    if (logged.kind == KernelKind::joined || logged.kind == KernelKind::link_ready) {
      // IPoIB turns its carrier on when it has joined the broadcast group.
      for (auto each = failures.lower_bound({logged.host, logged.netdev, {}});
           each != failures.end() && std::get<0>(each->first) == logged.host &&
           std::get<1>(each->first) == logged.netdev;
           ++each) {
        const Gid& mgid = std::get<Gid>(each->first);
        each->second.mended |=
            logged.kind == KernelKind::joined ? each->first == key : is_broadcast(mgid) || mgid.empty();
      }
    } else if (logged.kind == KernelKind::attach_failed && !logged.netdev.empty() && !logged.mgid) {
      attach_error = logged.error;  // the next line names the group
    } else if (logged.kind != KernelKind::too_long &&
               !(logged.kind == KernelKind::join_failed && is_routine_failure(logged))) {
      KernelFailure& failure = failures[key];
      // IPoIB reports a failed attach once more, as a failed join.
      if (failure.code == kAttachFailed && logged.kind == KernelKind::join_failed && !logged.netdev.empty())
        continue;
      const bool silence = logged.error == ETIMEDOUT || logged.error == EAGAIN;
      const Code code = logged.kind == KernelKind::attach_failed ? Code(kAttachFailed)
                        : silence                                ? Code(kJoinUnanswered)
                                                                 : Code(kJoinRejected);
      if (failure.code != code || failure.mended)
        failure = {&logged, code, logged.error != 0 ? logged.error : attach_error};
      ++failure.count;
    }
  }
  return failures;
}

void give_refusal_reason(const FabricCase& of, const KernelLogged& logged, Finding& finding) {
  namespace component = wire::mad::component;
  const FabricGroup* group = logged.mgid ? of.fabric.group(*logged.mgid) : nullptr;
  const GroupLife* life = group != nullptr ? group->life_at(kForever) : nullptr;
  const bool listed_all = std::ranges::any_of(of.fabric.groups, [](const FabricGroup& each) {
    return is_broadcast(each.mgid) && !each.lives.empty();
  });
  finding.fix =
      fmt::format("the kernel does not say why: {}{} and analyse that file with this one",
                  of.fabric.log.empty() ? "add opensm.log, or " : "",
                  of.fabric.snapshot_given
                      ? "record the SA's answer with `mcscope capture` on that host while it tries again,"
                      : "run `mcscope snapshot -w now.pcapng`");
  if (!of.fabric.sm_absences.empty()) {
    finding.confidence = Confidence::possible;
    finding.fix = "the kernel logs the same when no SM runs: start the SM, and see whether the line returns";
  }
  if (logged.mgid && life == nullptr && is_broadcast(*logged.mgid) && listed_all) {
    finding.summary += ": the SA lists no such group";
    finding.fix = fmt::format(
        "give partition {:#06x} the `ipoib` flag and this port in partitions.conf, and restart the SM",
        pkey_of(*logged.mgid).value_or(0) & 0x7fffU);
  } else if (life != nullptr && life->has(component::kMtu) && life->has(component::kRate)) {
    finding.evidence.push_back({life->at, fmt::format("the port needs MTU {} and {} for this group",
                                                      wire::mad::mtu_text(life->record.mtu),
                                                      wire::mad::rate_text(life->record.rate))});
  }
}

Finding kernel_finding(const FabricCase& of, const KernelFailure& failure) {
  const KernelLogged& logged = *failure.first;
  const std::string who =
      (logged.netdev.empty() ? "rdma_cm" : logged.netdev) + (logged.host.empty() ? "" : " on " + logged.host);
  const std::string group = logged.mgid ? group_text(*logged.mgid) : "a group";
  Finding finding{.code = failure.code,
                  .mgid = logged.mgid,
                  .host = logged.host,
                  .count = failure.count,
                  .evidence = {{logged.at, logged.message}}};
  if (logged.kind == KernelKind::no_pkey) {
    finding.summary = who + " cannot join its groups: its port is not in that partition";
    finding.fix = "add the port's GUID to the partition in partitions.conf";
  } else if (failure.code == kAttachFailed) {
    finding.summary = fmt::format("{} joined {}, but its adapter refused the attach (error -{})", who, group,
                                  failure.error);
    finding.fix =
        "count the host's groups (`ip maddr`) against max_mcast_grp and max_total_mcast_qp_attach in "
        "`ibv_devinfo -v`";
  } else if (failure.code == kJoinUnanswered) {
    finding.summary =
        fmt::format("{} got no answer when it asked to join {} (status -{})", who, group, failure.error);
    finding.fix = "check that an SM is running and within that host's reach: run `sminfo` there";
  } else {
    finding.summary = fmt::format("{} was refused {} (status -{})", who, group, failure.error);
    finding.fault = "kernel " + group;
    give_refusal_reason(of, logged, finding);
  }
  if (failure.mended) {
    finding.severity = Severity::info;
    finding.summary += ", and succeeded later";
  } else if (logged.mgid && is_broadcast(*logged.mgid)) {
    finding.details.emplace_back("without its broadcast group, an IPoIB interface carries nothing");
  }
  if (const auto points = points_of(of.analysis, {logged.host}, of.analysis.inputs[logged.at.input].path);
      points.size() == 1)
    finding.point = points[0];
  return finding;
}

// The kernel cannot tell the answer that no SM listens from a refusal.
bool met_no_sm(const FabricCase& of, const Finding& absent, const Finding& logged) {
  if (absent.code != kSmAbsent || !absent.gid || logged.code != kJoinRejected) return false;
  return std::ranges::any_of(of.fabric.refusals, [&](const auto& entry) {
    const Join& join = of.fabric.transactions[entry.first].join;
    return entry.second.code == kSmAbsent && join.gid == absent.gid && join.mgid == logged.mgid;
  });
}

// The SM's log or the MADs know more about the same failure.
Finding* known_already(const FabricCase& of, size_t known, const KernelFailure& failure,
                       const Finding& finding) {
  const std::string& host = failure.first->host;
  for (Finding& other : std::span(of.out.findings).first(known)) {
    const bool no_resources = other.code == kMlidExhausted || other.code == kPortGroupLimit;
    if (other.severity == Severity::info || (other.mgid && finding.mgid && other.mgid != finding.mgid) ||
        !(other.code == finding.code || (no_resources && finding.code == kJoinRejected) ||
          met_no_sm(of, other, finding)))
      continue;
    if (host.empty() || !other.gid || (finding.point && finding.point == other.point) ||
        of.fabric.name_of(*other.gid).starts_with(host + " "))
      return &other;
  }
  return nullptr;
}

}  // namespace

void diagnose_kernel_log(const FabricCase& of) {
  constexpr size_t kMostCited = 6;
  const size_t known = of.out.findings.size();
  for (const auto& [key, failure] : failures_in(of.fabric.kernel_log)) {
    if (failure.first->mgid && !of.analysis.options.groups.admits(*failure.first->mgid)) continue;
    Finding finding = kernel_finding(of, failure);
    if (Finding* other = known_already(of, known, failure, finding)) {
      if (other->evidence.size() < kMostCited) other->evidence.push_back(finding.evidence.front());
    } else {
      of.out.findings.push_back(std::move(finding));
    }
  }
  const auto dropped = std::ranges::find(of.fabric.kernel_log, KernelKind::too_long, &KernelLogged::kind);
  if (dropped == of.fabric.kernel_log.end()) return;
  of.out.open_questions.push_back(
      {fmt::format("{} dropped packets that were too long for a group or path: \"{}\"", dropped->netdev,
                   dropped->message),
       "keep multicast datagrams within the broadcast group's MTU, which connected mode does not raise"});
}

}  // namespace mcscope::analyzer
