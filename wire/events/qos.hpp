// An Ethernet port's flow control and drop counters. docs/events/qos.md describes each record.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// The adapter's own DCB settings, when a file begins and when they change.
struct DcbState {
  static constexpr uint16_t kType = 110;
  static constexpr std::string_view kName = "dcb_state";

  std::string netdev;
  std::optional<uint8_t> pfc;  // bit N: priority N
  Buffer dscp_priorities;      // pairs of DSCP and priority; a port with none trusts PCP

  bool operator==(const DcbState&) const = default;
  void fields(FieldVisitor& visit) {
    visit(1, "netdev", netdev), visit(2, "pfc", pfc), visit(3, "dscp_priorities", dscp_priorities);
  }
};

// A reading of one of ethtool's statistics: each when a file begins, then those that changed.
struct NetdevCounter {
  static constexpr uint16_t kType = 111;
  static constexpr std::string_view kName = "netdev_counter";

  std::string netdev;
  std::string name;
  uint64_t value = 0;
  // The rise since the reading `age` earlier; 0 in a first reading and after a reset.
  uint64_t rise = 0;
  Duration age = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "netdev", netdev), visit(2, "name", name), visit(3, "value", value), visit(4, "rise", rise);
    visit(5, "age", age);
  }
};

// The link's speed, which turns pause quanta into time, and its 802.3x setting.
struct LinkSettings {
  static constexpr uint16_t kType = 112;
  static constexpr std::string_view kName = "link_settings";

  std::string netdev;
  std::optional<uint64_t> bits_per_second;
  std::optional<bool> global_pause;  // it both sends and obeys 802.3x pause frames

  bool operator==(const LinkSettings&) const = default;
  void fields(FieldVisitor& visit) {
    visit(1, "netdev", netdev), visit(2, "bits_per_second", bits_per_second);
    visit(3, "global_pause", global_pause);
  }
};

}  // namespace mcscope::wire
