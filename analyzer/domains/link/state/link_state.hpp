// What the ports counted, and whom they are cabled to.
#pragma once

#include "analyzer/core/fabric_nodes.hpp"
#include "analyzer/core/finding.hpp"
#include "analyzer/core/readings.hpp"
#include "wire/frame.hpp"
#include "wire/lldp.hpp"

namespace mcscope::analyzer {

// A port whose counters were read. A topology or a capture may know it too.
struct CountedPort {
  std::string name;  // "leaf2 port 7", "h2", or "eth0 on h2"
  Location location;
  std::optional<PointId> point;
  std::optional<PortRef> ref;
  bool is_adapter = false;
  std::string read_again;  // the command that does it
  std::string clear;       // likewise; empty if the counters never fill up
};

// What one counter of one port shows.
struct DropCount : CounterChange {
  enum class Kind : uint8_t {
    adapter_discard,
    ring_discard,  // at the kernel's receive ring, which RDMA traffic does not pass
    switch_discard,
    damaged,
    wrong_partition,
    // These count events, not packets.
    symbol_errors,
    retrained,
    went_down,
  };

  Kind kind = Kind::adapter_discard;
  size_t port = 0;  // in LinkState::ports
  wire::Direction direction = wire::Direction::in;
  std::optional<uint8_t> priority;

  bool at_adapter() const { return kind <= Kind::ring_discard; }
  bool counts_packets() const { return kind < Kind::symbol_errors; }
  bool is_new() const { return basis == Basis::rise; }
};

// The switch port that a point's cable leads to, by LLDP.
struct SwitchNeighbour {
  wire::LldpSender sender;  // printable
  FrameRef at;
};

struct LinkState {
  std::vector<CountedPort> ports;
  std::vector<DropCount> counts;  // without the routine ones
  std::map<PointId, SwitchNeighbour> neighbours;
};

}  // namespace mcscope::analyzer
