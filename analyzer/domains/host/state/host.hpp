// The hosts' QPs over time, as `mcscope run` and the kernel showed them. Texts have been through printable().
#pragma once

#include "analyzer/core/fabric.hpp"
#include "wire/events/program.hpp"

namespace mcscope::analyzer {

// A record's time and frame beside what it says.
template <class Record>
struct Noted {
  Time time = 0;
  FrameRef at;
  Record record;
};

// A QP's attachment to a group, or a flow rule that steers the group to it.
struct Attachment {
  Gid mgid;
  Interval when;       // within the recording
  bool older = false;  // only its end was seen
  bool ended = false;
  FrameRef at;
  FrameRef ended_at;
  std::optional<wire::FlowRule> rule;
};

struct RefusedAttach {
  Time time = 0;
  FrameRef at;
  Gid mgid;
  int error = 0;
  bool is_rule = false;
  // The recorded attachments of the device at that time; older ones are not known.
  uint32_t groups = 0;
  uint32_t qps_in_group = 0;
  uint32_t attachments = 0;
};

struct MulticastLimits {
  std::optional<uint32_t> groups;        // max_mcast_grp
  std::optional<uint32_t> qps_in_group;  // max_mcast_qp_attach
  std::optional<uint32_t> attachments;   // max_total_mcast_qp_attach
};

// How a program filled and drained a receive queue.
struct QueueState {
  struct Sample {
    Time time = 0;
    FrameRef at;
    uint64_t posted = 0;
    uint64_t completed = 0;
  };
  // As wire::LateBuffer. Each member grows along the list.
  struct Late {
    Time earliest = 0;
    Time previous = 0;
    Time posted = 0;
  };

  std::vector<Sample> samples;  // at least one
  std::vector<Late> late;
  uint32_t smallest = 0;
  uint32_t largest = 0;
  Time drained = kAlways;  // when the program last found the CQ empty
  Time polled = kAlways;   // and last took a completion

  uint64_t posted() const { return samples.back().posted; }
  uint64_t outstanding() const { return posted() - std::min(posted(), samples.back().completed); }
  // The first at or after that time, else the last.
  const Sample& sample_at(Time time) const;
};

// A UD or raw-packet QP.
struct QpState {
  PointId point = 0;
  uint32_t recording = 0;
  uint32_t pid = 0;
  uint32_t qpn = 0;
  std::string process;
  std::string device;
  Interval life;
  bool destroyed = false;  // else `life` ends with the recording
  FrameRef at;
  bool raw_packet = false;
  bool of_agent = false;  // the mirror's, which attaches without joining, on purpose
  std::optional<bool> ethernet;
  std::optional<uint32_t> mtu;
  MulticastLimits limits;
  History<wire::QpPhase> phase;
  Time phase_known_until = kForever;  // when the tap that polled it failed
  std::vector<Attachment> attachments;
  std::vector<RefusedAttach> refusals;

  // The rest is known only under `mcscope run`.
  bool tapped = false;
  std::optional<PlaceId> place;  // of its completions, if it wanted or got any
  History<uint32_t> qkey;
  History<uint16_t> pkey;
  std::optional<size_t> queue;  // into HostState::queues
  uint32_t receive_depth = 0;
  bool waits_for_events = false;
  bool blocks_loopback = false;
  bool addresses_groups = false;  // its process made an address handle for one
  std::optional<Noted<wire::QpHidden>> hidden;
  std::vector<Noted<wire::FailedCompletions>> failures;  // timed by the first of each; no flushes
  std::vector<Noted<wire::OversizeSends>> oversize;      // summed by group

  // The first; null if there is none.
  const Noted<wire::FailedCompletions>* failed_receive() const;
};

// A process's request for a group, by rdma_cm or on a socket.
struct ProcessJoin {
  PointId point = 0;
  uint32_t recording = 0;
  uint32_t pid = 0;
  std::string process;
  bool tapped = false;
  bool of_agent = false;
  Interval when;
  bool left = false;
  bool confirmed = false;  // the program was told that it had joined
  FrameRef at;
  wire::ProgramJoin record;  // as it last stood before the leave
  std::optional<Noted<int>> failure;

  const Gid& group() const { return record.mgid ? *record.mgid : record.address; }
};

// A time in which a QP could not have received a group, whether or not anything was sent.
struct Obstacle {
  Code code;
  size_t qp = 0;  // into HostState::qps
  Gid group;      // an MGID or an IP group
  Interval when;
  Confidence confidence = Confidence::proven;
  std::string reason;  // completes "QP 17 gets nothing of the group: "
  std::vector<Evidence> evidence;
};

// How much a port's counter rose during one recording.
struct CounterRise {
  uint64_t rise = 0;
  Interval when{kForever, kAlways};
  FrameRef at;
  uint64_t unattributed = 0;  // more, in times when the capture's own queue overflowed
};

// The first time that a host tap of an agent's recording did not work.
struct TapFailure {
  PointId point = 0;
  std::string tap;
  std::string reason;
};

struct HostState {
  std::vector<QpState> qps;  // in the order in which they appeared
  std::vector<QueueState> queues;
  std::vector<ProcessJoin> joins;
  std::vector<ProcessJoin> resolved;  // rdma_cm IDs that name a group; they may or may not have joined it
  std::vector<Obstacle> obstacles;
  std::vector<Obstacle> unattached;  // QPs that may be senders', since no input shows who sent
  std::vector<TapFailure> tap_failures;
  std::map<PointId, bool>
      sees_rdma;  // of the points that an agent captured: whether verbs traffic shows there
  std::map<std::pair<PointId, std::string>, CounterRise> counters;  // of the recording that saw most
  std::multimap<PlaceId, size_t> qps_by_place;
  std::multimap<std::pair<PointId, uint32_t>, size_t> qps_by_number;

  // The QP that the place stood for at that time; a process may get one QPN twice.
  const QpState* qp_at(PlaceId place, Time time) const;
  // Null unless the sender's host was recorded.
  const QpState* sender_of(const Stream& stream, Time time) const;
  const QueueState* queue_of(const QpState& qp) const { return qp.queue ? &queues[*qp.queue] : nullptr; }
  const CounterRise* counter(PointId point, const std::string& name) const;
};

// "h2 QP 17 (mckey, pid 212)"
std::string qp_text(const Analysis& analysis, const QpState& qp);
std::string_view name_of(wire::QpPhase phase);
// At least one of two ends must be a full member.
bool pkeys_match(uint16_t one, uint16_t other);

}  // namespace mcscope::analyzer
