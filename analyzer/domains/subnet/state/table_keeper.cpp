#include "analyzer/domains/subnet/state/table_keeper.hpp"

namespace mcscope::analyzer {

void TableKeeper::note(NodeId node, const wire::mad::MftBlock& block, bool written, Stamp now) {
  constexpr size_t kBatch = 1 << 14;
  waiting_.push_back({now, node, written, block});
  if (waiting_.size() < kBatch) return;
  if (work_.valid()) work_.get();
  batch_.swap(waiting_);
  waiting_.clear();
  work_ = std::async([this] {
    for (const Noted& noted : batch_) apply(noted);
  });
}

void TableKeeper::finish(SubnetState& fabric) {
  if (work_.valid()) work_.get();
  for (const Noted& noted : std::exchange(waiting_, {})) apply(noted);
  batch_ = std::vector<Noted>();
  for (NodeId node = 0; node < tables_.size(); ++node) fabric.nodes[node].table = std::move(tables_[node]);
  tables_.clear();
  fabric.table_readings = std::move(readings_);
}

void TableKeeper::apply(const Noted& noted) {
  const auto& [now, node, written, block] = noted;
  readings_.note(node, block, written, now.time);
  if (node >= tables_.size()) tables_.resize(node + 1);
  MulticastTable& table = tables_[node];
  const auto [entry, added] =
      table.blocks.try_emplace(MulticastTable::block_key(block.first_mlid, block.first_port));
  MulticastTable::Block& known = entry->second;
  if (added) known.since = written ? now.time : kAlways;
  known.last_seen = now.time;
  known.last = now.at;
  known.written = known.written || written;
  for (size_t index = 0; index < block.masks.size(); ++index) {
    if (block.masks[index] == known.masks[index]) continue;
    auto& row = table.rows[static_cast<uint16_t>(block.first_mlid + index)];
    const PortSet changed = PortSet(block.masks[index] ^ known.masks[index]) << block.first_port;
    if (added && !written) {
      // It was so before it was read, whatever the entry's other ports did.
      if (row.at(kAlways) == nullptr) row.changes.insert(row.changes.begin(), {kAlways, now.at, {}});
      for (auto& change : row.changes) change.value |= changed;
    } else {
      row.set(now.time, now.at, row.changes.empty() ? changed : row.changes.back().value ^ changed);
    }
  }
  known.masks = block.masks;
}

}  // namespace mcscope::analyzer
