// Where things were observed.
#pragma once

#include <memory>
#include <optional>

#include "analyzer/core/basics.hpp"

namespace mcscope::analyzer {

struct Input {
  std::string path;
  std::string text_format;  // of a text input, such as "ibnetdiscover"; empty for a capture
  uint64_t packets = 0;
  uint64_t malformed = 0;
  std::optional<uint64_t> capture_drops;  // absent where the file cannot say
  bool cut_short = false;
  std::vector<PointId> points;  // of a capture: by interface, in the order in which the file declares them
  bool flattened = false;       // mergecap put several files' packets on one of its interfaces
  std::shared_ptr<const void> archive;  // of an archive's member: keeps it unpacked, for reading again
  std::optional<InputId> copy_of;       // which has all its frames, so that this one is left out
  bool digest = false;  // it holds stored digests, whose frame numbers are those of the captures

  // Whether that file is this input, or the archive that holds it.
  bool comes_from(const std::string& file) const;
};

// A file in a folder or an archive that may be evidence, and could not be read.
struct PassedOver {
  std::string path;
  std::string reason;

  std::string text() const { return "passed over " + path + ": " + reason; }
};

// Maps a point's own timestamps to the common clock.
struct Clock {
  struct Knot {
    Time local;
    Duration offset;
  };

  // The offset is linear between knots and beyond the outer ones; none means no offset.
  std::vector<Knot> knots;
  // Points with the same domain were aligned with each other; the times of others cannot be compared.
  uint32_t domain = 0;
  // How far two points' stamps of one message may lie apart after alignment.
  Duration uncertainty = 0;

  Time to_common(Time local) const {
    return knots.size() > 1 ? along_knots(local) : knots.empty() ? local : local + knots[0].offset;
  }
  Time along_knots(Time local) const;
};

// A port on a host, or a tap.
struct Point {
  std::string name;
  std::string host;  // empty for another tool's file
  std::string port;
  std::string backend;
  // Whose it is, by its records, the direction of its packets and --address.
  std::vector<Gid> addresses;
  std::vector<Mac> macs;
  std::vector<uint16_t> lids;
  Clock clock;
  // Where an agent's recording ends without its final record.
  struct BrokenOff {
    Time local;
    FrameRef at;
  };
  std::vector<BrokenOff> broken_off;

  // A GID matches by its GUID too, as tools print it with differing subnet prefixes.
  bool owns(const Gid& address) const;
};

enum class PlaceKind : uint8_t {
  wire,     // the point's packets
  mirror,   // our own QP's copies, which stand in for the wire where there is none
  qp,       // a program's receive completions
  sending,  // a program's posted sends
  socket,   // a program's UDP socket: its rows hold counts, and no spans
};

std::string_view name_of(PlaceKind kind);

// A time in which a recording lost data.
struct BlindInterval {
  Interval when;
  std::optional<uint64_t> count;
  std::string reason;
  FrameRef at;
};

// A datagram of which only some fragments came; past a limit, all further ones of a sender to a group.
struct PartialDatagram {
  Gid source;
  Gid group;
  Interval when;
  FrameRef at;
  uint64_t count = 1;
  // Which fragments came.
  bool has_first = false;
  bool has_middle = false;
  bool has_last = false;
};

// One vantage within a point; the ledger has a row per stream and place.
struct Place {
  PointId point = 0;
  PlaceKind kind = PlaceKind::wire;
  std::optional<uint32_t> qpn;
  uint32_t pid = 0;
  std::string process;
  std::string binding;  // of a socket: "0.0.0.0:5000"
  IntervalSet watched;  // when the recording was on; empty if it holds no packets or completions at all
  std::vector<BlindInterval> blind;
  std::vector<PartialDatagram> partial;
  bool counts_drops = false;  // `blind` is complete
  bool sees_sent = true;
  std::string only_groups;  // the recording's --group arguments, if it had any
  bool real_icrc = false;   // some of its packets carry a correct ICRC, so a wrong one means something
  IntervalSet corrupt;      // when such packets came; their damaged headers may hide which message they were

  bool was_blind(const Interval& when) const;
  // Whether the recording was on for all of that time, and lost nothing.
  bool recorded_fully(const Interval& when) const { return watched.covers(when) && !was_blind(when); }
};

}  // namespace mcscope::analyzer
