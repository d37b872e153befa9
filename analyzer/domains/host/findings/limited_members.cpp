// pkey-mismatch between two ports, which needs no recording of a QP.
#include <fmt/core.h>

#include "analyzer/core/tally.hpp"
#include "analyzer/domains/host/findings/diagnoses.hpp"
#include "analyzer/domains/host/kinds.hpp"
#include "analyzer/domains/host/state/partitions.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer::host {

void diagnose_limited_members(const Analysis& analysis, const HostState& /*state*/, Conclusions& out) {
  if (!analysis.fabric) return;
  std::map<std::pair<PointId, Gid>, Finding> findings;
  for (StreamId id = 0; id < analysis.streams.size(); ++id) {
    const Stream& stream = analysis.streams[id];
    const auto sender = limited_sender(analysis, stream);
    if (!sender) continue;
    for (const Row& row : rows_of(analysis, id)) {
      const Place& place = analysis.places[row.place];
      const auto wanted = [&](const Membership& one) { return one.when.to != kAlways; };
      if (place.kind == PlaceKind::qp || row.not_member == row.sent || !speaks_for_itself(analysis, row) ||
          std::ranges::none_of(row.memberships, wanted))
        continue;
      const auto receiver = limited_receiver(analysis, stream, *sender, place.point);
      if (!receiver) continue;
      const std::string from = analysis.fabric->name_of(sender->gid);
      const std::string& to = analysis.points[place.point].name;
      Finding made{.code = kPkeyMismatch,
                   .confidence = Confidence::proven,
                   .summary = fmt::format(
                       "{} discards what {} sends to {}: both are limited members of partition {:#06x}", to,
                       from, group_text(stream.mgid), sender->pkey),
                   .fix = "make the senders or the receivers full members, with `=full` in partitions.conf",
                   .mgid = stream.mgid,
                   .point = place.point,
                   .gid = receiver->gid,
                   .evidence = {{sender->table, fmt::format("{} has P_Key {:#06x} only", from, sender->pkey)},
                                {receiver->table, fmt::format("so has {}", to)}},
                   .when = stream.when,
                   .fault = fmt::format("limited members of {}", sender->pkey)};
      Finding& finding = findings.try_emplace({place.point, stream.mgid}, std::move(made)).first->second;
      finding.count += row.causes.of(kPkeyMismatch) + row.received;
      finding.when = finding.when.value_or(stream.when).with(stream.when);
    }
  }
  for (auto& [key, finding] : findings) {
    // A QP's own records have said so already.
    const auto same = [&made = finding](const Finding& one) {
      return one.code == kPkeyMismatch && one.point == made.point && one.mgid == made.mgid;
    };
    if (std::ranges::none_of(out.findings, same)) out.findings.push_back(std::move(finding));
  }
}

}  // namespace mcscope::analyzer::host
