// When the switches' multicast tables were seen. A table that the SM is seen to write is known from then on.
// One that is only read is known at that moment alone.
#pragma once

#include <span>

#include "analyzer/core/fabric_nodes.hpp"

namespace mcscope::analyzer {

// One tool's pass over the switches.
struct TableReading {
  Interval when;
  absl::flat_hash_set<NodeId> switches;
};

class TableReadings {
 public:
  void note(NodeId node, const wire::mad::MftBlock& block, bool written, Time time);

  // By time.
  std::span<const TableReading> of(uint16_t mlid) const;
  // Whether the SM's writes of this entry were being seen by then.
  bool followed(NodeId node, uint16_t mlid, Time time) const;
  // On any switch; kAlways if there was none.
  Time last_write(uint16_t mlid) const;

 private:
  // What happened to 32 MLIDs.
  struct Range {
    std::vector<TableReading> readings;
    absl::flat_hash_map<std::pair<NodeId, uint8_t>, Time> in_last_reading;  // by first port
    absl::flat_hash_map<NodeId, Time> first_writes;
    Time last_write = kAlways;
  };

  const Range* range_of(uint16_t mlid) const;

  absl::flat_hash_map<size_t, Range> ranges_;
};

}  // namespace mcscope::analyzer
