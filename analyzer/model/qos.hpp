// Priorities and flow control: what was asked for, what was seen, what the fabric promises, and when it
// pushed back.
#pragma once

#include "analyzer/model/ledger.hpp"

namespace mcscope::analyzer {

constexpr uint8_t kPriorities = 8;
constexpr uint8_t kDscpValues = 64;

// Which header field a port sorts frames into priorities by.
enum class Trust : uint8_t { unknown, pcp, dscp };

// What an Ethernet port, or the network as a whole, is known to do. An empty note means that nothing says.
struct Promise {
  std::optional<uint8_t> lossless;  // bit N: priority N has PFC
  // Whether the other priorities are known to have none. A pause frame vouches for its own only.
  bool complete = false;
  Evidence lossless_evidence;
  bool global_pause = false;  // 802.3x pause frames were seen, which protect every priority
  Trust trust = Trust::unknown;
  Evidence trust_evidence;
  std::map<uint8_t, uint8_t> dscp_priorities;  // where absent, a DSCP's priority is its top three bits

  bool has_lossless_class() const { return lossless.value_or(0) != 0; }
  bool is_lossless(uint8_t priority) const { return (lossless.value_or(0) >> priority & 1) != 0; }
  uint8_t priority_of_dscp(uint8_t dscp) const {
    const auto found = dscp_priorities.find(dscp);
    return found == dscp_priorities.end() ? static_cast<uint8_t>(dscp >> 3) : found->second;
  }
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
  std::optional<StreamId> stream;  // absent for unicast
  Gid source;
  Gid destination;
  std::optional<uint32_t> qpn;  // the sender's for multicast, the receiver's for unicast
  PlaceId place = 0;
  Asked asked;
  MarkingUse seen;
  std::optional<uint8_t> priority;  // on Ethernet, the one that this marking gets here
  std::optional<bool> lossless;     // absent where nothing tells
};

// A stretch of time in which one port kept being paused, pausing its neighbour, or told to slow down.
struct Pushback {
  enum class Kind : uint8_t { pause, cnp, xmit_wait };

  Kind kind = Kind::pause;
  std::optional<PointId> point;  // absent for a switch's port
  std::string port;              // "h2", or "leaf1 port 7"
  // `in`: this port was held up; `out`: it held up its neighbour.
  wire::Direction direction = wire::Direction::unknown;
  std::optional<uint8_t> priority;  // absent where all are concerned
  Interval when;
  uint64_t count = 0;               // frames, or PortXmitWait's ticks
  std::optional<Duration> stalled;  // how much of `when` the class stood still
  bool storm = false;
  bool from_counters = false;
  FrameRef at;
};

// The rise of a discard or error counter between two readings.
struct CounterRise {
  enum class Kind : uint8_t { adapter_discard, link_error, switch_discard };

  Kind kind = Kind::adapter_discard;
  std::optional<PointId> point;  // absent for a switch's port
  std::string port;
  std::string counter;
  Interval when;
  uint64_t rise = 0;
  FrameRef at;  // the later reading
};

struct QosState {
  Promise network;                  // from options, pasted text and all points together
  std::vector<Promise> promises;    // by point; what a point does not say itself is taken from `network`
  std::vector<FlowPriority> flows;  // by stream and place, then the unicast flows
  std::vector<Pushback> pushbacks;  // by start
  std::vector<CounterRise> rises;   // by start
};

}  // namespace mcscope::analyzer
