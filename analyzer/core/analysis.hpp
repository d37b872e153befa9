// The engine's whole result. The command line, the GUI and the Wireshark plugin only present it.
#pragma once

#include <any>
#include <memory>
#include <span>

#include "analyzer/core/incident.hpp"
#include "analyzer/core/ledger.hpp"
#include "analyzer/core/options.hpp"
#include "analyzer/core/point.hpp"

namespace mcscope::analyzer {

class Domain;
struct FabricState;
struct MessageLogs;

enum class Verdict : uint8_t { healthy, inconclusive, faults };
std::string_view name_of(Verdict verdict);

// A group as it stood at the end.
struct Group {
  struct Member {
    Gid gid;
    uint8_t join_state = 1;
  };

  Gid mgid;
  std::optional<uint16_t> mlid;
  std::optional<uint16_t> pkey;
  std::optional<uint32_t> qkey;
  std::optional<uint8_t> sl;
  std::vector<Member> members;  // by GID
};

// One join or leave transaction with the SA. IGMP and MLD have no replies, and are in the timeline only.
struct Join {
  enum class Result : uint8_t { pending, ok, rejected, unanswered };

  Time time = 0;
  bool leave = false;
  Gid gid;
  Gid mgid;
  Result result = Result::pending;
  std::optional<uint16_t> status;
  // Of a refusal: mlid-exhausted, components, mtu, rate, pkey, qkey, no-such-group, ...
  std::string_view cause;
  FrameRef request;
  FrameRef reply;
};

// A line of the timeline: a join, a leave, an MLID change, an attach.
struct TimelineEvent {
  // What it means for those who want the group.
  enum class Effect : uint8_t { other, joined, refused, left, new_mlid };

  Time time = 0;
  std::string_view kind;  // a literal such as "join", "leave", "mlid", "attach", "detach", "pause"
  std::string text;
  std::optional<Gid> mgid;
  std::optional<PointId> point;
  FrameRef at;
  Effect effect = Effect::other;
};

// What the evidence leaves open, and what would settle it. Any of these keeps the verdict from `healthy`.
struct OpenQuestion {
  std::string question;
  std::string settle;
};

// A place's interest in a group of which no input holds a message.
struct SilentGroup {
  PlaceId place = 0;
  Gid group;
  Membership membership;
  bool visible = false;  // the place would have recorded any kind of message to the group
};

struct Analysis {
  Options options;
  Verdict verdict = Verdict::inconclusive;
  std::string headline;  // the verdict in a sentence

  std::vector<Input> inputs;
  std::vector<PassedOver> passed_over;
  std::vector<Point> points;  // by name
  // Place N is the wire of point N, whether or not it was captured; the others follow.
  std::vector<Place> places;
  std::vector<Stream> streams;
  std::vector<Row> rows;  // by stream, then point, with the wire before its QPs
  std::vector<SilentGroup> silent_groups;
  std::vector<Group> groups;  // by MGID
  std::vector<Join> joins;    // by time
  std::vector<TimelineEvent> timeline;
  std::vector<Finding> findings;    // the most severe first
  std::vector<Incident> incidents;  // likewise
  std::vector<Coverage> coverage;   // by stage
  std::vector<OpenQuestion> open_questions;
  std::vector<std::string> warnings;  // about the inputs, for standard error
  // What was checked apart from deliveries, such as "24 joins": with any, a run without streams can be
  // healthy.
  std::vector<std::string> checked;
  Interval when;             // of all frames
  Time watermark = kAlways;  // single messages before it are forgotten
  Interval window;           // what is judged: all, unless --from or --to is given

  std::multimap<uint64_t, PointId> owners;    // by the lower half of an address, or by MAC
  std::shared_ptr<const FabricState> fabric;  // null without InfiniBand evidence
  std::vector<std::shared_ptr<Domain>> domains;
  std::vector<std::any> states;
  std::shared_ptr<const MessageLogs> logs;  // for looking at single messages again

  // A domain's own state, for its folder and for the views.
  template <class State>
  const State* state() const {
    for (const std::any& held : states) {
      if (const auto* found = std::any_cast<const State*>(&held)) return *found;
    }
    return nullptr;
  }

  const Point& point_of(PlaceId place) const { return points[places[place].point]; }
  void add_address(PointId point, const Gid& address);
  void add_address(PointId point, Mac mac);
  // The point that owns the address, if one is known to.
  std::optional<PointId> owner_of(const Gid& address) const;
  std::optional<PointId> owner_of(Mac mac) const;
  // "h2", or "h2 QP 17 (mckey, pid 212)"
  std::string place_name(PlaceId place) const;
};

std::span<const Row> rows_of(const Analysis& analysis, StreamId stream);

// "n[001-030] and spine1"
std::string points_text(const Analysis& analysis, const std::vector<PointId>& points);
// "mckey, pid 212", as far as each is known.
std::string process_text(const std::string& process, uint32_t pid);
// "h2 QP 17 (mckey, pid 212)"
std::string qp_text(const Point& point, uint32_t qpn, const std::string& process, uint32_t pid);
// "10.0.0.1 QP 17", or "10.0.0.1:4000"
std::string sender_text(const Stream& stream);
// The group with, for UDP, its port.
std::string group_text(const Stream& stream);
using mcscope::group_text;

}  // namespace mcscope::analyzer
