// Subnet management packets and their attributes.
#pragma once

#include <array>

#include "wire/mad/mad.hpp"

namespace mcscope::wire::mad {

constexpr size_t kSmpDataOffset = 64;
constexpr uint16_t kPermissiveLid = 0xffff;

using SmpData = std::span<const uint8_t, 64>;

struct Smp {
  SmpData data;
  // Of a directed SMP: the port taken at each hop from the requester.
  std::optional<Bytes> path;
  bool partly_lid_routed = false;  // so the path does not start at the requester, or end at the target

  static std::optional<Smp> parse(const Header& header, Bytes mad);
};

constexpr uint16_t kNodeDescription = 0x10;
// As it stands: pass it through printable() before showing it.
std::string node_description(SmpData data);

struct NodeInfo {
  static constexpr uint16_t kAttribute = 0x11;
  static constexpr uint8_t kSwitch = 2;

  uint8_t type = 0;
  uint8_t ports = 0;
  uint64_t node_guid = 0;
  uint64_t port_guid = 0;
  uint16_t partition_capacity = 0;
  uint8_t local_port = 0;  // where the SMP came in

  static NodeInfo parse(SmpData data);
};

struct SwitchInfo {
  static constexpr uint16_t kAttribute = 0x12;

  uint16_t multicast_capacity = 0;

  static SwitchInfo parse(SmpData data);
};

enum class PortState : uint8_t { no_change, down, init, armed, active };

// A link's width and speed, and the best that one end allows. 0 is unknown.
struct LinkMode {
  uint32_t lanes = 0;
  uint32_t lane_mbps = 0;
  uint32_t most_lanes = 0;
  uint32_t most_lane_mbps = 0;

  uint32_t rate_mbps() const { return lanes * lane_mbps; }
  bool operator==(const LinkMode&) const = default;
};

// The modifier is the port's number.
struct PortInfo {
  static constexpr uint16_t kAttribute = 0x15;

  uint64_t gid_prefix = 0;
  uint16_t lid = 0;
  uint16_t sm_lid = 0;
  uint8_t local_port = 0;
  PortState state = PortState::no_change;
  uint8_t mtu = 0;         // the code of the one in use
  uint32_t rate_mbps = 0;  // width times lane speed, as SA rates count it; 0 if unknown
  bool client_reregister = false;
  LinkMode mode;

  static PortInfo parse(SmpData data);
};

struct PkeyBlock {
  static constexpr uint16_t kAttribute = 0x16;

  uint8_t port = 0;  // of a switch
  uint16_t block = 0;
  std::array<uint16_t, 32> keys{};

  static PkeyBlock parse(uint32_t modifier, SmpData data);
};

struct SlToVl {
  static constexpr uint16_t kAttribute = 0x17;

  // Of a switch.
  uint8_t in_port = 0;
  uint8_t out_port = 0;
  bool all_in_ports = false;
  bool all_out_ports = false;
  std::array<uint8_t, 16> vl{};  // by SL; 15 drops

  static SlToVl parse(uint32_t modifier, SmpData data);
};

// 16 ports of the MulticastForwardingTable's entries for 32 MLIDs.
struct MftBlock {
  static constexpr uint16_t kAttribute = 0x1b;
  static constexpr size_t kEntries = 32;
  static constexpr size_t kPorts = 16;

  uint16_t first_mlid = 0;
  uint8_t first_port = 0;  // that of each mask's lowest bit
  std::array<uint16_t, kEntries> masks{};

  static MftBlock parse(uint32_t modifier, SmpData data);
};

struct SmInfo {
  static constexpr uint16_t kAttribute = 0x20;
  static constexpr uint8_t kMaster = 3;

  uint64_t guid = 0;
  uint32_t activity = 0;  // starts over with the SM
  uint8_t priority = 0;
  uint8_t state = 0;

  static SmInfo parse(SmpData data);
};

}  // namespace mcscope::wire::mad
