#include "analyzer/domains/subnet/state/listings.hpp"

namespace mcscope::analyzer {

void add_listing(SubnetState& fabric, NodeId node, const FabricFacts::Table& listed, InputId input) {
  MulticastTable& table = fabric.nodes[node].table;
  const Time time = table.blocks.empty() ? kAlways : fabric.when.to;
  const FrameRef heading{input, listed.line};

  std::map<uint16_t, ListedEntry> entries;
  for (const auto& [mlid, row] : table.rows) {
    if (listed.first_mlid <= mlid && mlid <= listed.last_mlid) entries[mlid] = {heading};
  }
  for (const auto& row : listed.rows) {
    ListedEntry& entry = entries[row.mlid] = {{input, row.line}};
    for (const uint8_t number : row.ports) entry.ports.set(number);
  }
  for (const auto& [mlid, entry] : entries) {
    PortSet ports = entry.ports;
    if (const PortSet before = table.ports(mlid, kForever);
        table.listing_of(mlid) != nullptr && before != ports) {
      if (table.disputed.insert(mlid).second)
        fabric.disputes.push_back({node, mlid, {{{table.source(mlid, 0, kForever), before}, entry}}});
      ports &= before;
    }
    table.rows[mlid].set(time, entry.at, ports);
  }
  table.listings.insert(table.listings.begin(), {listed.first_mlid, listed.last_mlid, heading});
}

}  // namespace mcscope::analyzer
