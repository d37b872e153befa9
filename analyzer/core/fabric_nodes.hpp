// An InfiniBand subnet's nodes and ports, and the switches' multicast tables.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <bitset>
#include <map>
#include <optional>

#include "analyzer/core/history.hpp"
#include "wire/mad/counters.hpp"
#include "wire/mad/smp.hpp"

namespace mcscope::analyzer {

using NodeId = uint32_t;
using PortSet = std::bitset<256>;

struct PortRef {
  NodeId node = 0;
  uint8_t number = 0;

  auto operator<=>(const PortRef&) const = default;
};

struct FabricPort {
  struct Counters {
    Time time = 0;
    FrameRef at;
    wire::mad::PortCounters values;
  };

  uint64_t guid = 0;  // of an adapter's port, or a switch's port 0
  uint16_t lid = 0;
  std::optional<PortRef> peer;
  History<wire::mad::PortState> state;
  History<uint8_t> mtu;  // codes
  History<uint32_t> rate_mbps;
  History<wire::mad::LinkMode> mode;
  std::map<uint16_t, History<std::vector<uint16_t>>> pkey_blocks;  // the keys in use, by block
  // For packets that leave here, by the port where they came in: 0 on an adapter, kAnyPort for all.
  static constexpr uint8_t kAnyPort = 0xff;
  std::map<uint8_t, History<std::array<uint8_t, 16>>> sl_to_vl;
  std::vector<Counters> counters;

  // Nothing where its P_Key table was not seen.
  std::optional<std::vector<uint16_t>> pkeys(Time time) const;
};

// A switch's multicast forwarding table.
struct MulticastTable {
  // What is known of 16 ports of 32 MLIDs.
  struct Block {
    Time since = 0;  // kAlways if it was first read rather than written
    Time last_seen = 0;
    bool written = false;
    FrameRef last;
    std::array<uint16_t, wire::mad::MftBlock::kEntries> masks{};
  };
  // A table as text: it has no time, and is taken to show the end.
  struct Listing {
    uint16_t first_mlid = 0;
    uint16_t last_mlid = 0;
    FrameRef at;
  };

  absl::flat_hash_map<uint16_t, History<PortSet>> rows;  // by MLID
  absl::flat_hash_map<uint32_t, Block> blocks;           // by block_key()
  std::vector<Listing> listings;
  absl::flat_hash_set<uint16_t> disputed;  // the MLIDs on which two listings differ

  static uint32_t block_key(uint16_t mlid, uint8_t port) { return uint32_t{mlid} / 32 * 16 + port / 16; }
  const Block* block_of(uint16_t mlid, uint8_t port) const;
  const Listing* listing_of(uint16_t mlid) const;
  // Whether ports() can be trusted about this port.
  bool knows(uint16_t mlid, uint8_t port, Time time) const;
  PortSet ports(uint16_t mlid, Time time) const;
  // The frame or line that says what the entry holds.
  FrameRef source(uint16_t mlid, uint8_t port, Time time) const;
};

struct FabricNode {
  uint64_t guid = 0;  // 0 if it is known only by its LID or route
  bool is_switch = false;
  std::string description;    // printable
  bool has_namesake = false;  // as nodes have that keep the factory's description
  uint16_t multicast_capacity = 0;
  FrameRef capacity_seen;
  std::map<uint8_t, FabricPort> ports;
  MulticastTable table;
};

}  // namespace mcscope::analyzer
