// What tapped MADs cannot say themselves. docs/events/fabric.md describes each record.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// The host gave up on a request. Its repeats were made below the tap, so the file holds it only once.
struct MadTimeout {
  static constexpr uint16_t kType = 90;
  static constexpr std::string_view kName = "mad_timeout";

  uint8_t management_class = 0;
  uint8_t method = 0;
  uint16_t attribute = 0;
  uint32_t transaction = 0;  // the low half of the ID
  uint16_t slid = 0;
  uint16_t dlid = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "class", management_class), visit(2, "method", method), visit(3, "attribute", attribute);
    visit(4, "transaction", transaction), visit(5, "slid", slid), visit(6, "dlid", dlid);
  }
};

enum class SnapshotPart : uint8_t {
  topology = 1,
  groups = 2,
  members = 3,
  multicast_tables = 4,
  pkey_tables = 5,
  paths = 6,
  sl_to_vl = 7,
  counters = 8,
};

// A snapshot has finished asking for one part of the fabric's state; the answers are the MADs of the last
// `age`. Only if the part is complete does absence from them mean absence from the fabric.
struct SnapshotListed {
  static constexpr uint16_t kType = 91;
  static constexpr std::string_view kName = "snapshot_listed";

  SnapshotPart part = SnapshotPart::topology;
  Duration age = 0;
  bool complete = false;
  uint64_t count = 0;  // of nodes, groups, memberships, tables, paths or ports
  std::string reason;  // why it is not complete

  void fields(FieldVisitor& visit) {
    visit(1, "part", part), visit(2, "age", age), visit(3, "complete", complete), visit(4, "count", count);
    visit(5, "reason", reason);
  }
};

// The asking port is outside this partition, so the SA hid its groups, members and paths.
struct HiddenPartition {
  static constexpr uint16_t kType = 92;
  static constexpr std::string_view kName = "hidden_partition";

  uint16_t pkey = 0;  // without the membership bit

  void fields(FieldVisitor& visit) { visit(1, "pkey", pkey); }
};

// A membership that a snapshot worked out without an SM_Key. The SA then blanks the port and the join state
// in its records, but still matches on those in the question.
struct DeducedMember {
  static constexpr uint16_t kType = 93;
  static constexpr std::string_view kName = "deduced_member";

  Gid mgid;
  Gid port;
  uint8_t join_state = 0;

  void fields(FieldVisitor& visit) {
    visit(1, "mgid", mgid), visit(2, "port", port), visit(3, "join_state", join_state);
  }
};

}  // namespace mcscope::wire
