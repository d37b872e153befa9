#include "analyzer/core/fabric_nodes.hpp"

namespace mcscope::analyzer {

std::optional<std::vector<uint16_t>> FabricPort::pkeys(Time time) const {
  if (!pkey_blocks.contains(0)) return std::nullopt;
  std::vector<uint16_t> keys;
  for (const auto& [block, history] : pkey_blocks) {
    const auto& held = history.near(time)->value;
    keys.insert(keys.end(), held.begin(), held.end());
  }
  return keys;
}

const MulticastTable::Block* MulticastTable::block_of(uint16_t mlid, uint8_t port) const {
  const auto found = blocks.find(block_key(mlid, port));
  return found == blocks.end() ? nullptr : &found->second;
}

const MulticastTable::Listing* MulticastTable::listing_of(uint16_t mlid) const {
  for (const Listing& listing : listings) {
    if (listing.first_mlid <= mlid && mlid <= listing.last_mlid) return &listing;
  }
  return nullptr;
}

bool MulticastTable::knows(uint16_t mlid, uint8_t port, Time time) const {
  const Block* block = block_of(mlid, port);
  return block != nullptr ? block->since <= time : listing_of(mlid) != nullptr && !disputed.contains(mlid);
}

PortSet MulticastTable::ports(uint16_t mlid, Time time) const {
  const auto row = rows.find(mlid);
  const auto* change = row == rows.end() ? nullptr : row->second.at(time);
  return change != nullptr ? change->value : PortSet{};
}

FrameRef MulticastTable::source(uint16_t mlid, uint8_t port, Time time) const {
  const Block* block = block_of(mlid, port);
  const Listing* listing = listing_of(mlid);
  if (block != nullptr && listing == nullptr && block->last_seen <= time) return block->last;
  const auto row = rows.find(mlid);
  if (const auto* change = row == rows.end() ? nullptr : row->second.at(time)) return change->at;
  if (listing != nullptr) return listing->at;
  return block != nullptr ? block->last : FrameRef{};
}

}  // namespace mcscope::analyzer
