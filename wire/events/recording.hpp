// Records about the recording itself: whose it is, when it was on, and what it lost.
#pragma once

#include "wire/event.hpp"

namespace mcscope::wire {

// What a recording can see.
enum class Vantage : uint8_t {
  wire = 0,      // the port's packets
  mirror = 1,    // a QP of our own: transport headers are made up, and the adapter's drops are shared
  program = 2,   // one program's calls (mcscope run)
  snapshot = 3,  // answers to our own questions (mcscope snapshot)
};

// The first record of every file, and of every file of a ring. Watching starts at its time.
struct CaptureStart {
  static constexpr uint16_t kType = 1;
  static constexpr std::string_view kName = "capture_start";

  std::string point;  // empty unless the user named it
  std::string host;
  std::string boot_id;
  std::string port;     // the netdev, or DEVICE:PORT
  std::string backend;  // pcap, dpdk, verbs, mirror, ibdump, run, snapshot
  std::string clock;    // "system", or another clock's name, such as "adapter"
  Vantage vantage = Vantage::wire;
  bool counts_drops = true;  // every loss of the recording is reported as CaptureDrops
  bool sees_sent = true;     // packets that this host sends are recorded too
  std::string groups;        // the --group arguments, joined by commas; other groups were not watched
  std::string version;
  bool sees_rdma = true;  // false where the adapter's RDMA packets bypass the source, which sees only IP
  uint32_t pid = 0;       // the agent's, whose own QPs are no application's

  void fields(FieldVisitor& visit) {
    visit(1, "point", point), visit(2, "host", host), visit(3, "boot_id", boot_id), visit(4, "port", port);
    visit(5, "backend", backend), visit(6, "clock", clock), visit(7, "vantage", vantage);
    visit(8, "counts_drops", counts_drops), visit(9, "sees_sent", sees_sent), visit(10, "groups", groups);
    visit(11, "version", version), visit(12, "sees_rdma", sees_rdma), visit(13, "pid", pid);
  }
};

// Written at least once a second, and at the end. It vouches that every packet up to its time is either in
// the file or covered by a CaptureDrops, so a file that was cut is trusted up to its last one.
struct CaptureProgress {
  static constexpr uint16_t kType = 2;
  static constexpr std::string_view kName = "capture_progress";

  uint64_t packets = 0;  // written so far
  uint64_t dropped = 0;
  bool final = false;  // the recording, or this file of a ring, ends here
  std::string reason;  // why it ended

  void fields(FieldVisitor& visit) {
    visit(1, "packets", packets), visit(2, "dropped", dropped), visit(3, "final", final),
        visit(4, "reason", reason);
  }
};

// A blind interval, from `age` before the record's time until that time.
struct CaptureDrops {
  static constexpr uint16_t kType = 3;
  static constexpr std::string_view kName = "capture_drops";
  // With this reason the port itself got nothing, so the capture lacks nothing.
  static constexpr std::string_view kLinkDown = "the link was down";

  Duration age = 0;
  std::optional<uint64_t> count;  // absent where nobody counted, as while a link is down
  std::string reason;

  void fields(FieldVisitor& visit) {
    visit(1, "age", age), visit(2, "count", count), visit(3, "reason", reason);
  }
};

// An address of the recorded port. Absent on a port that only mirrors other hosts' traffic.
struct PortAddress {
  static constexpr uint16_t kType = 4;
  static constexpr std::string_view kName = "port_address";

  std::optional<Gid> address;  // IP or GID
  std::optional<Mac> mac;
  std::optional<uint16_t> lid;
  std::optional<uint8_t> prefix_length;  // of an IP address's subnet

  void fields(FieldVisitor& visit) {
    visit(1, "address", address), visit(2, "mac", mac), visit(3, "lid", lid);
    visit(4, "prefix_length", prefix_length);
  }
};

// The clock was set: frames after this record are stamped `step` later than they would have been.
struct ClockStep {
  static constexpr uint16_t kType = 5;
  static constexpr std::string_view kName = "clock_step";

  Duration step = 0;

  void fields(FieldVisitor& visit) { visit(1, "step", step); }
};

// `collect` got no whole recording from this point's host.
struct CaptureFailure {
  static constexpr uint16_t kType = 7;
  static constexpr std::string_view kName = "capture_failure";

  std::string reason;

  void fields(FieldVisitor& visit) { visit(1, "reason", reason); }
};

// Whether a source of host evidence is being recorded, so that its silence can be told from its absence.
struct TapStatus {
  static constexpr uint16_t kType = 6;
  static constexpr std::string_view kName = "tap_status";

  std::string tap;
  bool active = false;
  std::string reason;  // why not

  void fields(FieldVisitor& visit) {
    visit(1, "tap", tap), visit(2, "active", active), visit(3, "reason", reason);
  }
};

}  // namespace mcscope::wire
