// Streams, and what became of their messages at each place.
#pragma once

#include <algorithm>
#include <map>
#include <memory>

#include "analyzer/core/finding.hpp"
#include "wire/packet.hpp"

namespace mcscope::analyzer {

struct Feed;
struct PossibleCounter;
struct Timing;

// The header fields that may change between a stream's messages or along their way. What a place cannot see
// is absent.
struct Marking {
  wire::Transport transport = wire::Transport::none;
  wire::Direction direction = wire::Direction::unknown;
  bool ethernet = false;  // the frame's link header was seen, so no `vlan` means untagged
  uint32_t interface = 0;
  Mac source_mac = 0;
  std::optional<uint16_t> vlan;
  std::optional<uint8_t> pcp;
  std::optional<uint8_t> traffic_class;  // DSCP and ECN
  uint8_t hop_limit = 0;                 // 0 where it was not seen
  std::optional<uint8_t> sl;
  std::optional<uint8_t> vl;
  std::optional<uint16_t> slid;
  std::optional<uint16_t> dlid;
  std::optional<uint16_t> pkey;
  std::optional<uint32_t> qkey;

  bool operator==(const Marking&) const = default;
};

Marking marking_of(const wire::Packet& packet);

struct MarkingUse {
  Marking marking;
  uint64_t packets = 0;
  Interval when;
  FrameRef first;
};

// Traffic in equal steps of time, a few hundred at most; all series of a stream have the same steps.
struct Series {
  struct Step {
    uint64_t messages = 0;
    uint64_t bytes = 0;  // of payload
    // Of a row: the mean time from the stream's first sighting to the arrival here, within
    // Clock::uncertainty. Alignment absorbs the constant part of a path's delay, so its changes are what
    // counts.
    Duration delay = 0;
    uint64_t packets = 0;  // of a row: a packet may hold several messages, or several joined datagrams
  };

  Time start = 0;
  Duration step = 1;
  std::vector<Step> steps;
};

// How a stream's messages are told apart.
enum class Numbering : uint8_t { content, psn, sequence };

// What the ledger counts of a stream as a whole.
struct StreamTotals {
  // A stretch without a restart of the sender.
  struct Run {
    Interval when;
    uint64_t messages = 0;
    uint64_t numbered = 0;  // of those, how many have a number
    // Unwrapped; 0 for Numbering::content.
    int64_t first_number = 0;
    int64_t last_number = 0;
    FrameRef first;
    uint64_t opening = 0;      // a hash of its first message
    FrameRef after_first_gap;  // the first message whose number does not follow the one before
  };
  std::vector<Run> runs;
  // Numbers within its sender's runs that no known send has, to any destination; given at the sender's first
  // stream.
  uint64_t unseen_numbers = 0;

  uint64_t first_message = 0;  // how many came before --from
  uint64_t sent = 0;
  uint64_t bytes = 0;
  uint32_t longest = 0;        // payload
  Duration longest_pause = 0;  // between two messages
  Series throughput;
};

// One sender to one group.
struct Stream : StreamTotals {
  Gid mgid;                            // for UDP the IP group, or the IPoIB MGID where a capture showed it
  Gid group;                           // as the sender addressed it: the MGID, or for UDP the IP group
  Gid source;                          // GID or IP address
  std::optional<Gid> source_port_gid;  // of a UDP sender on IPoIB
  std::optional<uint32_t> qpn;
  std::optional<uint16_t> source_port;  // UDP
  std::optional<uint16_t> group_port;
  std::optional<PointId> sender_point;
  // IPoIB handed its first datagrams to the interface again after its join, but not those of this time.
  struct JoinOverflow {
    Interval when;
    FrameRef first_repeat;
  };
  std::optional<JoinOverflow> join_overflow;

  // Where each place saw it, known before the ledger is made.
  struct Sighting {
    PlaceId place = 0;
    uint64_t packets = 0;
    Interval when;
    std::vector<MarkingUse> markings;
  };
  std::vector<Sighting> sightings;  // by place
  Interval when;

  Numbering numbering = Numbering::content;
  uint32_t number_bits = 0;
  // Null unless its protocol is known. Its messages may be matched by content all the same.
  std::shared_ptr<const Feed> feed;
  std::shared_ptr<const PossibleCounter> counter;

  // Null if that place saw none of it.
  const Sighting* sighting_at(PlaceId place) const {
    const auto found = std::ranges::lower_bound(sightings, place, {}, &Sighting::place);
    return found != sightings.end() && found->place == place ? &*found : nullptr;
  }
  // The DLID with which it was first seen; 0 where it has none.
  uint16_t mlid() const { return sightings[0].markings[0].marking.dlid.value_or(0); }
  // An unwrapped number as it stands in the packet.
  uint64_t on_wire(int64_t number) const {
    return static_cast<uint64_t>(number) & ((uint64_t{1} << number_bits) - 1);
  }
};

enum class Outcome : uint8_t { received, missing, not_member, unknown, duplicated, reordered };
std::string_view name_of(Outcome outcome);

// Consecutive messages of a stream to which the same thing happened at one place, other than plain arrival.
struct Span {
  uint64_t first_message = 0;  // the stream's messages count from 0
  uint64_t messages = 0;
  // More than 1 behind the watermark, where spans of one kind are folded and no longer consecutive.
  uint64_t stretches = 1;
  int64_t first_number = 0;  // unwrapped PSN or sequence number
  int64_t last_number = 0;
  Interval when;
  Code cause;
  // For an absent message, its frame where it was seen; else the late or extra copy's. Of the span's first
  // message.
  FrameRef frame;
  Outcome outcome = Outcome::missing;
  // Only a gap in the numbers shows its first message, and `frame` is the message before the gap.
  bool unseen = false;
  bool numbered = false;  // a message that only programs saw has no PSN
  // Of absent messages: the place's arrivals before and after them, open where there is none.
  Interval between;
};

// A time in which a place wanted a group.
struct Membership {
  Interval when;  // starts at kAlways if it was a member before anyone watched
  // Whether it is known not to have been a member just before, and just after.
  bool joined = false;
  bool left = false;
  // A table is read only this often, so it may have joined that much sooner, and left later.
  Duration doubt = 0;
  std::optional<Gid> address;  // who joined
  Evidence evidence;           // an empty note means no frame shows it
  // A source filter: the senders that it does not want, or with `only_sources` that it does.
  std::vector<Gid> sources;
  bool only_sources = false;
  bool expected = false;  // --expect says so
};

// Messages by cause, in the order of the codes. Most rows have none, and there may be millions of rows.
class CauseCounts {
 public:
  uint64_t& operator[](Code cause);
  uint64_t of(Code cause) const;
  bool contains(Code cause) const { return of(cause) != 0; }
  bool empty() const { return counts_.empty(); }
  size_t size() const { return counts_.size(); }
  auto begin() const { return counts_.begin(); }
  auto end() const { return counts_.end(); }

 private:
  std::vector<std::pair<Code, uint64_t>> counts_;
};

struct Row {
  StreamId stream = 0;
  PlaceId place = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t missing = 0;
  uint64_t not_member = 0;
  uint64_t unknown = 0;
  uint64_t duplicated = 0;
  uint64_t reordered = 0;
  uint64_t capture_duplicates = 0;
  uint64_t corrupt = 0;          // packets with a bad ICRC
  CauseCounts causes;            // of `missing`
  CauseCounts duplicate_causes;  // of `duplicated`
  std::vector<Span> spans;       // by first message
  std::vector<Membership> memberships;
  Series throughput;  // of what was received, by the time at which it was sent
  // The first packet of each of these kinds, and the original of the first duplicate.
  FrameRef first_capture_duplicate;
  FrameRef first_corrupt;
  FrameRef first_duplicate_original;
  std::shared_ptr<const Timing> timing;  // null if none was measured

  // Whether the place can say of any message that it came, or did not.
  bool is_witness() const { return received + missing != 0; }
};

}  // namespace mcscope::analyzer
