// A domain is one subject: IP membership, the InfiniBand subnet, the hosts' QPs. It turns everything but
// multicast data into state over time, offers causes for what the ledger counted, and makes its findings.
#pragma once

#include "analyzer/core/analysis.hpp"
#include "analyzer/core/message_record.hpp"
#include "wire/event.hpp"

namespace mcscope::analyzer {

class JsonWriter;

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
struct Misdelivery {
  const Stream& stream;
  PlaceId place;
  Time time;               // when it was due here; at a QP, when it reached the port if that was seen
  const Marking& marking;  // as seen at this point if it was, else where it was first seen
  uint32_t length;
  // For a QP: whether the point's wire (or mirror) saw the message. Absent where that was not watched.
  std::optional<bool> reached_port;
  bool on_any_wire;  // false if only a program's tap saw it
  // The arrivals here before and after it, in the stream's order; kAlways and kForever where there is none.
  Interval between;
  Time since = 0;       // the time of the first message that went missing after that earlier arrival
  uint64_t index = 0;   // in the stream
  bool unseen = false;  // no place saw it: only a gap in the numbers shows it
  // At how many of the stream's ports, the sender's aside, it arrived and went missing.
  uint32_t ports_reached = 0;
  uint32_t ports_missed = 0;
  Time first_seen = 0;  // anywhere; much earlier than `time` behind messages that were held up
};

// How domains tell the ledger who wanted what.
class Memberships {
 public:
  virtual ~Memberships() = default;
  // The place of a program's QP, made if there is none yet: it was watched while that recording was on.

  virtual PlaceId qp_place(uint32_t recording, uint32_t pid, uint32_t qpn) = 0;
  // Names a place's process. `watched` replaces the times in which its recording was on.
  virtual void describe(PlaceId place, const std::string& process, std::optional<Interval> watched = {}) = 0;
  // `group` is an MGID, or an IP group, which also counts for the MGIDs that stand for it.
  // What a QP wants, its point's wire wants too, unless `wire_too` is false.
  virtual void add(PlaceId place, const Gid& group, Membership membership, bool wire_too = true) = 0;
  // A join whose `address` may be any point's, or none's. It counts for the point that owns the address, else
  // for the one whose traffic it starts or stops; if neither, and some point got nothing of the group, that
  // is an open question. `seen_at` is a point on whose clock its times are.
  virtual void add_joiner(const Gid& /*group*/, const Membership& /*membership*/, PointId /*seen_at*/) {}
};

struct AddressClaim {
  PointId point;
  Gid address;
};

// What a domain learnt from its evidence alone, for the engine to add to the Analysis.
struct DomainFacts {
  std::any state;                             // a pointer to const, for Analysis::state()
  std::shared_ptr<const FabricState> fabric;  // the one state that other domains read too
  std::vector<Group> groups;
  std::vector<Join> joins;
  std::vector<TimelineEvent> timeline;
  std::vector<std::string> warnings;
  std::vector<std::string> checked;
};

// More evidence for a finding of an earlier domain.
struct Corroboration {
  size_t finding = 0;  // in Analysis::findings
  std::vector<Evidence> evidence;
  std::vector<std::string> details;
  std::string clause;  // for the end of its summary
  std::string fix;     // a better one, if not empty
};

struct Conclusions {
  std::vector<Finding> findings;
  std::vector<Corroboration> corroborations;
  std::vector<OpenQuestion> open_questions;
  std::vector<Coverage> coverage;  // of the stages that this domain sees
};

// A place whose rows a domain counts itself, because its evidence says how many messages and not which.
struct CountedPlace {
  Place place;
  std::vector<Row> rows;  // the engine sets their `place`
};

// Plain text that the terminal and the HTML page lay out. A table without rows is left out.
struct Table {
  // What a row is about, for a view that filters rows or follows them.
  struct Subject {
    std::optional<StreamId> stream;
    Gid source;
    std::vector<PlaceId> places;
    Interval when;
    FrameRef frame;
    bool at_risk = false;
  };

  std::string title;
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;
  std::vector<Subject> subjects;  // by row, or empty
  std::optional<Stage> stage;     // whose findings it stands beside
};

// The engine takes all domains through each step in turn, in the order of domains/domains.cpp. A domain reads
// the Analysis that it was made with, which holds the results of all earlier steps and domains.
class Domain {
 public:
  virtual ~Domain() = default;

  // 1. Every text input, then every observation in the order of the common clock. The inputs, points, places
  //    and the streams' sightings are known by then.
  virtual void read(const TextInput& /*text*/) {}
  virtual void observe(const Observation& /*seen*/) {}
  // 2. Whose addresses are whose. An address stays with the first point that it is claimed for.
  virtual std::vector<AddressClaim> identify() const { return {}; }
  // 3. Finishes its state, and says who wanted what.
  virtual DomainFacts settle(Memberships& /*members*/) { return {}; }
  //    The priority that a stream has at a point on Ethernet, for counters that count by priority.
  virtual std::optional<uint8_t> priority_of(StreamId /*stream*/, PointId /*point*/) const {
    return std::nullopt;
  }
  // 4. The ledger has counted. Its rows have no causes yet.
  virtual void prepare_causes() {}
  // 5. The cause, or nothing. The first domain that answers wins. They are called from several threads.
  virtual Code cause_of_missing(const Misdelivery& /*message*/) const { return {}; }
  virtual Code cause_of_duplicate(const Misdelivery& /*message*/) const { return {}; }
  //    Then the places beyond the ledger's. They join the Analysis, in this order, after all have diagnosed.
  virtual std::vector<CountedPlace> count() { return {}; }
  // 6. One finding for each cause and place.
  virtual Conclusions diagnose() const { return {}; }
  // 7. The link that the incident's points share, and that those who were spared do not use.
  virtual std::optional<Suspect> locate(const Incident& /*incident*/) const { return std::nullopt; }

  // Its parts of the reports, and of one message's way.
  virtual std::vector<Table> tables() const { return {}; }
  virtual void add_json(JsonWriter& /*report*/) const {}
  virtual std::vector<Journey::Step> steps(const Stream& /*stream*/, const MessageRecord& /*message*/) const {
    return {};
  }
};

// What can be asked of a domain without an analysis.
struct DomainType {
  std::unique_ptr<Domain> (*make)(const Analysis& analysis);
  std::span<const FindingKind* const> kinds = {};
  // The format's name if it can read this text, else empty.
  std::string (*text_format)(const TextInput& text) = nullptr;
};

template <class Subject>
std::unique_ptr<Domain> make_domain(const Analysis& analysis) {
  return std::make_unique<Subject>(analysis);
}

}  // namespace mcscope::analyzer
