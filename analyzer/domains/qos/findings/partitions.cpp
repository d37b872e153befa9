// Sets partitions.conf beside the groups that exist, and those that were refused.
#include <fmt/core.h>

#include <algorithm>

#include "analyzer/core/fabric_groups.hpp"
#include "analyzer/core/kinds.hpp"
#include "analyzer/core/pasted.hpp"
#include "analyzer/domains/qos/findings/diagnoses.hpp"

namespace mcscope::analyzer {
namespace {

bool in_partition(const Gid& mgid, uint16_t pkey) {
  return (pkey_of(mgid).value_or(0) & kPartitionBits) == pkey;
}

std::string made_up_text(const PartitionLine& line) {
  return fmt::format("partition {} has no P_Key in partitions.conf, so OpenSM gives it {:#06x}",
                     line.unnumbered, line.pkey);
}

// Only the SM makes broadcast groups, and only for the partitions that have the ipoib flag.
std::optional<Corroboration> explain_refusal(const std::vector<PartitionLine>& lines, const Gid& mgid) {
  const auto pkey = static_cast<uint16_t>(pkey_of(mgid).value_or(0) & kPartitionBits);
  if (pkey == 0 || pkey == kPartitionBits || !is_broadcast(mgid)) return std::nullopt;
  const auto defines = [&](const PartitionLine& line) { return line.pkey == pkey; };
  if (std::ranges::any_of(lines, [&](const PartitionLine& line) {
        return defines(line) && (line.ipoib || line.mgid == mgid);
      }))
    return std::nullopt;
  if (const auto line = std::ranges::find_if(lines, defines); line != lines.end()) {
    return Corroboration{.evidence = {{line->at, line->text}},
                         .clause = fmt::format("partition {:#06x} lacks the ipoib flag", pkey)};
  }
  const auto unnumbered =
      std::ranges::find_if(lines, [](const PartitionLine& line) { return !line.unnumbered.empty(); });
  if (unnumbered == lines.end()) {
    return Corroboration{.evidence = {{{lines.front().at.input, 0}, "the partitions that it defines"}},
                         .clause = fmt::format("partitions.conf has no partition {:#06x}", pkey)};
  }
  return Corroboration{.evidence = {{unnumbered->at, unnumbered->text}},
                       .clause = made_up_text(*unnumbered),
                       .fix = fmt::format("if {0} is meant to be that partition, write `{0}={1:#06x}` in "
                                          "partitions.conf; else add one with that "
                                          "P_Key and the ipoib flag. Then restart the SM",
                                          unnumbered->unnumbered, pkey)};
}

}  // namespace

void diagnose_partitions(const Analysis& analysis, Conclusions& out) {
  const std::vector<PartitionLine>& lines = analysis.state<QosState>()->partitions;
  bool explained = false;
  for (size_t index = 0; index < analysis.findings.size() && !lines.empty(); ++index) {
    const Finding& finding = analysis.findings[index];
    auto more =
        finding.code == kJoinRejected && finding.mgid ? explain_refusal(lines, *finding.mgid) : std::nullopt;
    if (!more) continue;
    more->finding = index;
    out.corroborations.push_back(std::move(*more));
    explained = true;
  }
  // Captured traffic, or a group in that partition, shows that the hosts get along with it.
  if (explained || !analysis.streams.empty()) return;
  for (const PartitionLine& line : lines) {
    if (line.unnumbered.empty() || std::ranges::any_of(analysis.groups, [&](const Group& group) {
          return in_partition(group.mgid, line.pkey);
        }))
      continue;
    if (!line.ipoib && !analysis.groups.empty()) continue;
    return out.open_questions.push_back(
        {made_up_text(line) + ", and nothing shows whether its hosts use that one",
         std::string(kAskForSnapshot)});
  }
  const bool of_opensm = !lines.empty() || !analysis.state<QosState>()->policy.empty();
  if (of_opensm && analysis.open_questions.empty() && !analysis.fabric && is_text_alone(analysis))
    out.open_questions.push_back(
        {"OpenSM's files do not show which groups exist, and who is in them", std::string(kAskForSnapshot)});
}

}  // namespace mcscope::analyzer
