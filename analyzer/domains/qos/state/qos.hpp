// Priorities and flow control: what was asked for, what was seen, what the fabric promises, and when it
// pushed back.
#pragma once

#include "analyzer/core/ledger.hpp"

namespace mcscope::analyzer {

constexpr uint8_t kPriorities = 8;
constexpr uint8_t kDscpValues = 64;
constexpr uint8_t kServiceLevels = 16;
constexpr uint16_t kPartitionBits = 0x7fff;  // of a P_Key, without its membership bit

// Which header field a port sorts frames into priorities by.
enum class Trust : uint8_t { unknown, pcp, dscp };

// What an Ethernet port, or the network as a whole, is known to do. An empty note means that nothing says.
struct PortQos {
  std::optional<uint8_t> lossless;  // bit N: priority N has PFC
  // Whether the other priorities are known to have none. A pause frame vouches for its own only.
  bool complete = false;
  bool borrowed = false;  // only other points said so
  uint8_t disputed = 0;  // the priorities on which pasted texts disagree, none of which is surely this port's
  Evidence lossless_evidence;
  bool global_pause = false;  // 802.3x pause is on, which protects every priority alike
  Trust trust = Trust::unknown;
  Evidence trust_evidence;
  std::map<uint8_t, uint8_t> dscp_priorities;  // where absent, a DSCP's priority is its top three bits

  // Of the settings alone, wherever they were seen.
  bool operator==(const PortQos& other) const {
    return lossless == other.lossless && trust == other.trust && dscp_priorities == other.dscp_priorities;
  }
  bool has_lossless_class() const { return lossless.value_or(0) != 0; }
  bool is_lossless(uint8_t priority) const { return (lossless.value_or(0) >> priority & 1) != 0; }
  uint8_t priority_of_dscp(uint8_t dscp) const {
    const auto found = dscp_priorities.find(dscp);
    return found == dscp_priorities.end() ? static_cast<uint8_t>(dscp >> 3) : found->second;
  }
};

// "priority 3", "priorities 3 and 4"
std::string priorities_text(uint8_t mask);
// "PFC is on for priority 3", "PFC is off"
std::string pfc_text(uint8_t mask);

struct GidSlot {
  uint16_t index = 0;
  Gid gid;
  bool roce_v2 = false;
  std::string netdev;
  std::optional<uint16_t> vlan;
  bool present = true;  // else it is what the index last held
  FrameRef at;
};

// A RoCE port's GIDs.
struct GidTable {
  std::optional<PointId> point;  // absent for pasted text, where only a netdev's name tells its VLAN
  std::string port;
  std::vector<GidSlot> slots;  // by index

  const GidSlot* find(const Gid& gid, bool roce_v2) const;
};

// An index of a GID table lost what it held.
struct GidChange {
  size_t table = 0;
  GidSlot before;
  Interval when;
  FrameRef at;
};

// A partition's definition in partitions.conf, or one of its groups.
struct PartitionLine {
  uint16_t pkey = 0;  // kPartitionBits of it
  bool ipoib = false;
  std::string unnumbered;  // the partition's name, if it has no P_Key and so gets one from OpenSM
  std::optional<Gid> mgid;
  std::optional<uint8_t> sl;
  FrameRef at;
  std::string text;
};

// A rule of the QoS policy. One without P_Keys or conditions is the default.
struct PolicyRule {
  std::vector<std::pair<uint16_t, uint16_t>> pkeys;  // ranges
  bool conditional = false;                          // it also asks for a service, a class or certain ports
  std::optional<uint8_t> sl;
  FrameRef at;
  std::string text;

  bool names(uint16_t pkey) const;
};

// What the sender's address handle or QP asked for.
struct Asked {
  std::optional<uint16_t> gid_index;
  std::optional<uint8_t> sl;
  std::optional<uint8_t> traffic_class;
  Evidence evidence;
};

// A multicast stream or a sampled unicast RDMA flow, with one marking, at one place.
struct FlowPriority {
  uint32_t flow = 0;               // the same in all entries of one stream or unicast flow
  std::optional<StreamId> stream;  // absent for unicast
  Gid source;
  Gid destination;
  std::optional<uint32_t> qpn;  // the sender's for multicast, the receiver's for unicast
  PlaceId place = 0;
  Asked asked;
  MarkingUse seen;
  bool at_sender = false;
  // It has no VLAN tag on the wire. False also where the capture may have lost the tag, as on a VLAN device.
  bool untagged = false;
  std::optional<uint8_t> priority;  // on Ethernet, the one that this marking gets here
  std::optional<bool> lossless;     // absent where nothing tells
  // In QosState::settings. If they changed while it ran, those that leave it worst off.
  size_t settings = 0;
  bool partly = false;  // under the others it was lossless
};

using Flow = std::span<const FlowPriority>;  // the entries of one flow

using FabricPortId = std::pair<uint32_t, uint8_t>;  // a node of FabricState, and its port

// A stretch of time in which one port kept being paused, pausing its neighbour, or told to slow down.
struct Backpressure {
  enum class Kind : uint8_t { pause, cnp, xmit_wait };

  Kind kind = Kind::pause;
  std::optional<PointId> point;  // absent for a switch's port
  std::string port;              // "h2", or "leaf1 port 7"
  std::optional<FabricPortId> fabric_port;
  // `in`: this port was held up; `out`: it held up its neighbour.
  wire::Direction direction = wire::Direction::unknown;
  std::optional<uint8_t> priority;  // absent where all are concerned
  Interval when;
  uint64_t count = 0;               // frames, or PortXmitWait's ticks
  std::optional<Duration> stalled;  // how much of `when` the class stood still
  bool speed_assumed = false;       // `stalled` rests on a guess at the link's speed
  bool storm = false;
  bool from_counters = false;
  FrameRef at;
};

// What is in force from one change to the next.
struct QosSettings {
  Time from = kAlways;
  PortQos network;             // all sources together
  std::vector<PortQos> ports;  // by point; what a point does not say itself is taken from `network`
};

struct QosState {
  std::vector<QosSettings> settings;                 // by time; the first is in force from kAlways
  size_t reported = 0;                               // those of them under which the traffic ended
  std::vector<FlowPriority> flows;                   // by stream and place, then the unicast flows
  std::vector<Backpressure> backpressure;            // by start
  std::map<PointId, uint64_t> link_bits_per_second;  // of RDMA ports
  std::vector<GidTable> gid_tables;
  std::vector<GidChange> gid_changes;
  std::vector<PartitionLine> partitions;
  std::vector<PolicyRule> policy;  // in the order in which OpenSM tries them

  const QosSettings& shown() const { return settings[reported]; }
  // The index of the settings in force.
  size_t settings_at(Time time) const;
  // `flows`, cut into the entries of each flow.
  std::vector<Flow> by_flow() const;
  // The table that holds the flow's source address.
  const GidTable* gid_table_of(const FlowPriority& flow) const;
};

// "VLAN 100, PCP 3, DSCP 26", "untagged, DSCP 0", "SL 1, VL 1"
std::string marking_text(const FlowPriority& flow);
// "h1 was paused on priority 3 for 900 ms of 1 s"
std::string backpressure_text(const Backpressure& pressure);
// "255 MB/s"
std::string throughput_text(double bytes_per_second);

}  // namespace mcscope::analyzer
