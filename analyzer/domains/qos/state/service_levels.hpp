// The SLs of each InfiniBand partition, from all that tells of them.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/domains/qos/state/qos.hpp"

namespace mcscope::analyzer {

struct PartitionLevels {
  struct Groups {
    std::vector<Gid> mgids;  // a broadcast group first
    FrameRef at;
  };

  uint16_t pkey = 0;                  // kPartitionBits of it
  std::map<uint8_t, Groups> groups;   // by SL
  std::map<uint8_t, FrameRef> paths;  // the SLs of unicast PathRecords that asked for no service or class
  std::map<uint8_t, FrameRef> wire;   // the SLs that its groups' packets had
  const PartitionLine* definition = nullptr;  // the line that sets the broadcast group's SL
  const PolicyRule* rule = nullptr;           // the one that gives its plain paths their SL
};

// By P_Key.
std::vector<PartitionLevels> partition_levels(const Analysis& analysis);

// The group's SL at that time, and the record that says so.
std::optional<std::pair<uint8_t, FrameRef>> group_level(const Analysis& analysis, const Gid& mgid, Time time);

// By SL, the VLs that the ports' SL-to-VL tables give it.
using LaneMap = std::array<std::vector<uint8_t>, kServiceLevels>;
LaneMap lane_map(const Analysis& analysis);
// "SL 4 (VL 4)"
std::string level_text(uint8_t sl, const LaneMap& lanes);

}  // namespace mcscope::analyzer
