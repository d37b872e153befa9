#include "analyzer/domains/qos/state/service_levels.hpp"

#include <fmt/core.h>

#include "analyzer/core/fabric.hpp"
#include "base/text.hpp"

namespace mcscope::analyzer {
namespace {

namespace component = wire::mad::component;
using Partitions = std::map<uint16_t, PartitionLevels>;

std::optional<uint16_t> partition_of(const Gid& mgid, const GroupLife* life) {
  const auto pkey = life != nullptr && life->has(component::kPkey) ? life->record.pkey : pkey_of(mgid);
  if (!pkey) return std::nullopt;
  return *pkey & kPartitionBits;
}

void add_records(const FabricState& fabric, Partitions& partitions) {
  for (const FabricGroup& group : fabric.groups) {
    if (group.lives.empty() || !group.lives.back().has(component::kSl)) continue;
    const GroupLife& life = group.lives.back();
    const auto pkey = partition_of(group.mgid, &life);
    if (!pkey) continue;
    PartitionLevels::Groups& groups = partitions[*pkey].groups[life.record.sl];
    const bool leads = groups.mgids.empty() || is_broadcast(group.mgid);
    groups.mgids.insert(leads ? groups.mgids.begin() : groups.mgids.end(), group.mgid);
    if (leads) groups.at = life.at;
  }
  for (const PathSeen& path : fabric.paths) {
    const wire::mad::PathRecord& record = path.record;
    if (record.destination.is_multicast() || record.service_id != 0 || record.qos_class != 0) continue;
    // A port's path to itself crosses no link.
    if (record.slid == record.dlid) continue;
    partitions[record.pkey & kPartitionBits].paths.try_emplace(record.sl, path.at);
  }
}

void add_wire(const Analysis& analysis, Partitions& partitions) {
  for (const FlowPriority& flow : analysis.state<QosState>()->flows) {
    const Marking& marking = flow.seen.marking;
    if (!flow.stream || marking.transport != wire::Transport::infiniband || !marking.sl) continue;
    const auto pkey = marking.pkey ? marking.pkey : pkey_of(flow.destination);
    if (pkey) partitions[*pkey & kPartitionBits].wire.try_emplace(*marking.sl, flow.seen.first);
  }
}

const PolicyRule* rule_for(const QosState& qos, uint16_t pkey) {
  for (const PolicyRule& rule : qos.policy) {
    if (!rule.conditional && (rule.pkeys.empty() || rule.names(pkey))) return rule.sl ? &rule : nullptr;
  }
  return nullptr;
}

}  // namespace

std::vector<PartitionLevels> partition_levels(const Analysis& analysis) {
  Partitions partitions;
  if (analysis.fabric) add_records(*analysis.fabric, partitions);
  add_wire(analysis, partitions);
  for (const PartitionLine& line : analysis.state<QosState>()->partitions) {
    if (line.mgid) continue;
    const PartitionLine*& definition = partitions[line.pkey].definition;
    if (definition == nullptr || (line.ipoib && !definition->ipoib)) definition = &line;
  }
  std::vector<PartitionLevels> levels;
  for (auto& [pkey, partition] : partitions) {
    partition.pkey = pkey;
    partition.rule = rule_for(*analysis.state<QosState>(), pkey);
    levels.push_back(std::move(partition));
  }
  return levels;
}

std::optional<std::pair<uint8_t, FrameRef>> group_level(const Analysis& analysis, const Gid& mgid,
                                                        Time time) {
  const FabricGroup* group = analysis.fabric ? analysis.fabric->group(mgid) : nullptr;
  const GroupLife* life = group != nullptr ? group->life_at(time) : nullptr;
  if (life == nullptr || !life->has(component::kSl)) return std::nullopt;
  return std::pair(life->record.sl, life->at);
}

LaneMap lane_map(const Analysis& analysis) {
  if (!analysis.fabric) return {};
  std::array<std::bitset<16>, kServiceLevels> used;
  for (const FabricNode& node : analysis.fabric->nodes) {
    for (const auto& [number, port] : node.ports) {
      for (const auto& [from, history] : port.sl_to_vl) {
        // Ports without a cable keep the table that they were made with.
        if (history.changes.empty() || (node.is_switch && !port.peer)) continue;
        for (uint8_t sl = 0; sl < kServiceLevels; ++sl) used[sl].set(history.changes.back().value[sl] & 0xf);
      }
    }
  }
  LaneMap lanes;
  for (uint8_t sl = 0; sl < kServiceLevels; ++sl) {
    for (uint8_t vl = 0; vl < kServiceLevels; ++vl) {
      if (used[sl][vl]) lanes[sl].push_back(vl);
    }
  }
  return lanes;
}

std::string level_text(uint8_t sl, const LaneMap& lanes) {
  std::vector<std::string> numbers;
  for (const uint8_t vl : lanes[sl % kServiceLevels]) numbers.push_back(std::to_string(vl));
  return numbers.empty() ? fmt::format("SL {}", sl) : fmt::format("SL {} (VL {})", sl, listed(numbers));
}

}  // namespace mcscope::analyzer
