#include "analyzer/domains/subnet/state/table_readings.hpp"

namespace mcscope::analyzer {

void TableReadings::note(NodeId node, const wire::mad::MftBlock& block, bool written, Time time) {
  constexpr Duration kLongestPause = 30 * kSecond;
  Range& range = ranges_[block.first_mlid / wire::mad::MftBlock::kEntries];
  if (written) {
    range.first_writes.try_emplace(node, time);
    range.last_write = time;
    return;
  }
  // Two points may show one answer a moment apart.
  const auto before = range.in_last_reading.find({node, block.first_port});
  const bool again = before != range.in_last_reading.end() && time - before->second > kSecond / 10;
  if (again || range.readings.empty() || time - range.readings.back().when.to > kLongestPause) {
    range.readings.push_back({.when = {time, time}});
    range.in_last_reading.clear();
  }
  range.in_last_reading[{node, block.first_port}] = time;
  range.readings.back().when.to = time;
  range.readings.back().switches.insert(node);
}

const TableReadings::Range* TableReadings::range_of(uint16_t mlid) const {
  const auto found = ranges_.find(mlid / wire::mad::MftBlock::kEntries);
  return found == ranges_.end() ? nullptr : &found->second;
}

std::span<const TableReading> TableReadings::of(uint16_t mlid) const {
  const Range* range = range_of(mlid);
  return range != nullptr ? range->readings : std::span<const TableReading>{};
}

bool TableReadings::followed(NodeId node, uint16_t mlid, Time time) const {
  const Range* range = range_of(mlid);
  if (range == nullptr) return false;
  const auto first = range->first_writes.find(node);
  return first != range->first_writes.end() && first->second <= time;
}

Time TableReadings::last_write(uint16_t mlid) const {
  const Range* range = range_of(mlid);
  return range != nullptr ? range->last_write : kAlways;
}

}  // namespace mcscope::analyzer
