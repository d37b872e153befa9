// Trackers turn everything but multicast data into state over time, and lend it to the ledger.
#pragma once

#include "analyzer/model/analysis.hpp"
#include "wire/event.hpp"

namespace mcscope::analyzer {

// A MAD, IGMP or MLD message, pause, CNP, LLDP frame, sampled unicast RDMA header or event record.
// It is valid during the call only.
struct Observation {
  Time time;
  PointId point;
  FrameRef at;
  const wire::Packet& packet;
  const wire::Event* event;  // for Kind::event
  bool tapped;               // the headers around the MAD are made up
  // Tells apart the recordings of one point, such as two runs of `mcscope run`.
  uint32_t recording;
};

// A tool's output or a configuration file: UTF-8, without BOM or carriage returns. Line N is lines[N - 1].
struct TextInput {
  InputId input = 0;
  std::string path;
  std::vector<std::string> lines;
};

// A message that did not arrive at a place that wanted it and was watched; or one that arrived twice.
struct Fate {
  const Stream& stream;
  PlaceId place;
  Time time;  // when the message was first seen; at a QP, when it reached the port if that was seen
  const Marking& marking;  // as seen at this point if it was, else where it was first seen
  uint32_t length;
  // For a QP: whether the point's wire (or mirror) saw the message. Absent where that was not watched.
  std::optional<bool> reached_port;
  bool on_any_wire;  // false if only a program's tap saw it
  // The arrivals here before and after it, in the stream's order; kAlways and kForever where there is none.
  Interval between;
};

// How trackers tell the ledger who wanted what.
class Wants {
 public:
  virtual ~Wants() = default;
  // The place of a program's QP, made if there is none yet: it was watched while that recording was on.
  // A tracker may then name its process, or narrow `watched`, in Analysis::places.
  virtual PlaceId qp_place(PointId point, uint32_t recording, uint32_t pid, uint32_t qpn) = 0;
  // `group` is an MGID, or an IP group, which also counts for the MGIDs that stand for it.
  // What a QP wants, its point's wire wants too, unless `wire_too` is false.
  virtual void add(PlaceId place, const Gid& group, Membership membership, bool wire_too = true) = 0;
  // A join whose `address` may be any point's, or none's. It counts for the point that owns the address, else
  // for the one whose traffic it starts or stops; if neither, and some point got nothing of the group, that
  // is an open question. `seen_at` is a point on whose clock its times are.
  virtual void add_joiner(const Gid& /*group*/, const Membership& /*membership*/, PointId /*seen_at*/) {}
};

class Tracker {
 public:
  virtual ~Tracker() = default;

  // 1. Every text input, then every observation in the order of the common clock. The Analysis that the
  //    tracker was made with has its inputs, points, places and the streams' sightings by then.
  virtual void read(const TextInput& /*text*/) {}
  virtual void observe(const Observation& /*seen*/) {}

  // 2. Says whose addresses are whose, before any tracker settles.
  virtual void identify() {}

  // 3. Publishes its state in the Analysis and says who wanted what. Trackers settle in the order of
  //    make_trackers().
  virtual void settle(Wants& wants) = 0;

  // 4. The code of the cause, or nothing. The first tracker that answers wins. They are called for every such
  //    message, from several threads.
  virtual Code explain_missing(const Fate& /*fate*/) const { return {}; }
  virtual Code explain_duplicate(const Fate& /*fate*/) const { return {}; }
};

using Trackers = std::vector<std::unique_ptr<Tracker>>;
Trackers make_trackers(Analysis& analysis);

// The format's name if a tracker can read this text, else empty.
std::string text_format_of(const TextInput& text);

}  // namespace mcscope::analyzer
