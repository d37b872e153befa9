// An InfiniBand subnet over time, as MADs and the tools' text showed it.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <bitset>
#include <deque>
#include <map>

#include "analyzer/core/analysis.hpp"
#include "analyzer/core/history.hpp"
#include "wire/mad/counters.hpp"
#include "wire/mad/sa.hpp"
#include "wire/mad/smp.hpp"

namespace mcscope::analyzer {

// ---- Topology

using NodeId = uint32_t;
using PortSet = std::bitset<256>;

struct PortRef {
  NodeId node = 0;
  uint8_t number = 0;

  auto operator<=>(const PortRef&) const = default;
};

struct FabricPort {
  struct Counters {
    Time time = 0;
    FrameRef at;
    wire::mad::PortCounters values;
  };

  uint64_t guid = 0;  // of an adapter's port, or a switch's port 0
  uint16_t lid = 0;
  std::optional<PortRef> peer;
  History<wire::mad::PortState> state;
  History<uint8_t> mtu;  // codes
  History<uint32_t> rate_mbps;
  std::map<uint16_t, History<std::vector<uint16_t>>> pkey_blocks;  // the keys in use, by block
  // For packets that leave here, by the port where they came in: 0 on an adapter, kAnyPort for all.
  static constexpr uint8_t kAnyPort = 0xff;
  std::map<uint8_t, History<std::array<uint8_t, 16>>> sl_to_vl;
  std::vector<Counters> counters;

  // Nothing where its P_Key table was not seen.
  std::optional<std::vector<uint16_t>> pkeys(Time time) const;
};

// A switch's multicast forwarding table.
struct MulticastTable {
  // What is known of 16 ports of 32 MLIDs.
  struct Block {
    Time since = 0;  // kAlways if it was first read rather than written
    Time first_seen = 0;
    Time last_seen = 0;
    bool written = false;
    FrameRef last;
    std::array<uint16_t, wire::mad::MftBlock::kEntries> masks{};
  };
  // A table as text: it has no time, and is taken to show the end.
  struct Listing {
    uint16_t first_mlid = 0;
    uint16_t last_mlid = 0;
    FrameRef at;
  };

  absl::flat_hash_map<uint16_t, History<PortSet>> rows;  // by MLID
  absl::flat_hash_map<uint32_t, Block> blocks;           // by block_key()
  std::vector<Listing> listings;

  static uint32_t block_key(uint16_t mlid, uint8_t port) { return uint32_t{mlid} / 32 * 16 + port / 16; }
  const Block* block_of(uint16_t mlid, uint8_t port) const;
  const Listing* listing_of(uint16_t mlid) const;
  // Whether ports() can be trusted about this port.
  bool knows(uint16_t mlid, uint8_t port, Time time) const;
  PortSet ports(uint16_t mlid, Time time) const;
  // The frame or line that says what the entry holds.
  FrameRef source(uint16_t mlid, uint8_t port, Time time) const;
};

struct FabricNode {
  uint64_t guid = 0;  // 0 if it is known only by its LID or route
  bool is_switch = false;
  std::string description;  // printable
  uint8_t port_count = 0;
  uint16_t partition_capacity = 0;
  uint16_t multicast_capacity = 0;
  FrameRef capacity_seen;
  std::map<uint8_t, FabricPort> ports;
  MulticastTable table;
};

// ---- Groups

using GroupId = uint32_t;
using TransactionId = uint32_t;

// A group from its creation to its deletion: it has one MLID.
struct GroupLife {
  Interval when;  // if the creation was not seen, it starts as early as it may have
  Time first_seen = 0;
  wire::mad::McMember record;
  uint64_t known = 0;  // wire::mad::component bits: which of the record's fields are
  FrameRef at;         // where the record was seen
  FrameRef ended_at;
  Gid creator;                     // the first port seen to join with all that creating takes, if any
  bool created = false;            // certainly by that join
  bool well_known = false;         // the SM keeps it without members
  bool all_members_known = false;  // so its deletion can be told
  bool ended_unseen = false;       // it was found gone; `when` ends no earlier than it did

  bool has(uint64_t component) const { return (known & component) != 0; }
};

// A time in which the SM held one port in one join state.
struct MemberPeriod {
  enum class End : uint8_t {
    none,
    left,
    changed,        // another spell follows, with another state
    group_deleted,  // with its last full member
    sm_restarted,
    port_bounced,
    reregister,  // the SM told the port to join again
    forgotten,   // the SM was found not to hold it any more
  };

  Gid gid;
  Interval when;  // from kAlways if the join was not seen
  FrameRef began_at;
  FrameRef ended_at;
  uint32_t life = 0;
  uint8_t join_state = 0;
  End end = End::none;

  bool receives() const { return (join_state & wire::mad::join_state::kReceives) != 0; }
  bool lost() const { return end > End::changed; }
};

// "the SM starts anew"
std::string_view loss_text(MemberPeriod::End why);

struct FabricGroup {
  Gid mgid;
  std::vector<GroupLife> lives;
  std::vector<MemberPeriod> periods;  // in the order in which they were learnt
  std::vector<TransactionId> transactions;

  const GroupLife* life_at(Time time) const;
  // The members at a time; kForever for those at the end.
  std::vector<const MemberPeriod*> members_at(Time time) const;
};

// ---- Joins and leaves

// Why the SA refused.
struct Refusal {
  // One field of the request beside the group's and the port's; empty where unknown or not asked for.
  struct Field {
    std::string_view name;
    std::string requested;
    std::string group;
    std::string port;
    bool failed = false;
  };

  std::string_view cause;  // as Join::cause
  Code code;               // of its finding: join-rejected, mlid-exhausted or port-group-limit
  Confidence confidence = Confidence::possible;
  std::string_view field;  // the one that failed, if any
  std::string reason;      // "the group's MTU is 4096, above the port's 2048"
  std::string fix;
  std::vector<Evidence> evidence;
};

struct Transaction {
  // What one point saw of it.
  struct Sighting {
    PointId point = 0;
    uint32_t recording = 0;
    uint16_t requests = 0;
    uint16_t replies = 0;
    uint16_t status = 0;               // of the first reply
    bool retried_after_reply = false;  // so that reply did not reach the requester
    Time first_request = 0;
    Time last_request = 0;
    Time first_reply = 0;
    FrameRef request;
    FrameRef reply;
  };

  Join join;
  wire::mad::McMember request;
  uint64_t component_mask = 0;
  uint32_t id = 0;     // the lower half
  uint32_t agent = 0;  // the upper half, or 0
  GroupId group = 0;
  std::optional<uint16_t> sm_status;  // of the first reply seen anywhere
  Time answered = kForever;
  bool timed_out = false;  // a tap saw the requester give up
  std::vector<Sighting> sightings;

  bool accepted() const { return sm_status == 0; }
  // Whether the request was repeated after the SM had answered it.
  bool reply_lost() const { return std::ranges::any_of(sightings, &Sighting::retried_after_reply); }
};

// A time in which a port wanted a group's packets, or its service, and the SM did not hold it as a member.
struct Outage {
  Code code;  // membership-lost, group-deleted, shared-join-left, join-unanswered, or a Refusal's
  GroupId group = 0;
  Gid gid;
  uint8_t join_state = 0;
  Interval when;
  bool rejoined = false;                            // else it ends with the port's leave, or not at all
  MemberPeriod::End why = MemberPeriod::End::none;  // for a membership that was lost
  std::vector<Evidence> evidence;
};

// ---- The rest

// Why the switches do not reach a port.
struct RouteGap {
  Gid member;
  PortRef lacking;     // the switch port that should be in the entry
  bool exact = false;  // else only the switch is known: the member's, which nothing leads to
  bool link_down = false;
  std::string text;  // "leaf1 lacks port 2 for MLID 0xc001"
  FrameRef at;
};

// Whether each member's packets reach each receiving member, once.
struct RouteCheck {
  std::vector<RouteGap> gaps;  // one for each member that some other cannot reach
  std::vector<PortRef> cycle;
  std::vector<NodeId> unknown;
  bool followed = false;  // enough was known to tell
};

struct PathSeen {
  Time time = 0;
  FrameRef at;
  wire::mad::PathRecord record;
};

struct SmStart {
  Time time = 0;
  FrameRef at;
  std::string_view sign;  // how it was recognised
  bool restart = false;   // an earlier SM was seen
};

struct LoggedError {
  FrameRef at;
  uint16_t error = 0;
  std::string message;  // printable
  std::optional<Gid> mgid;
  uint64_t port_guid = 0;
};

// A QP's attachment to an InfiniBand group.
struct GroupAttachment {
  PointId point = 0;
  uint32_t qpn = 0;
  Gid mgid;
  uint16_t mlid = 0;
  Interval when;
  FrameRef at;
};

// What has been seen of the MLID pool.
struct PoolCount {
  uint32_t used = 0;
  uint32_t seen = 0;   // MLIDs that were in use at some time since the SM started
  uint32_t freed = 0;  // how often one was given back
  uint16_t highest = 0;

  bool operator==(const PoolCount&) const = default;
};

// A join that took an MLID, or may have.
struct Creation {
  Time time = 0;
  Gid gid;
  uint16_t mlid = 0;
  bool certain = false;
  FrameRef at;
};

// What a point's MADs say about its own place.
struct ManagementPoint {
  bool at_sm = false;
  std::optional<Gid> requester;  // the one port whose SA requests it holds
  Interval when{kForever, kAlways};
};

struct FabricState {
  std::vector<FabricNode> nodes;
  absl::flat_hash_map<uint64_t, PortRef> port_by_guid;
  absl::flat_hash_map<uint16_t, PortRef> port_by_lid;
  absl::flat_hash_map<uint16_t, Gid> gid_by_lid;     // from SA requests
  absl::flat_hash_map<uint64_t, std::string> names;  // of ports outside the topology, by GUID
  uint64_t subnet_prefix = 0xfe80'0000'0000'0000;

  std::deque<FabricGroup> groups;
  absl::flat_hash_map<Gid, GroupId> group_by_mgid;
  History<uint32_t> mlids_in_use;  // by groups that were seen
  History<PoolCount> pool;
  std::vector<Creation> creations;
  absl::flat_hash_set<uint64_t> starved_ports;  // the GUIDs of those that were told "no resources"
  // Those of them that were in no group but broadcast ones then, and so not at a limit of their own.
  absl::flat_hash_set<uint64_t> starved_without_groups;

  std::deque<Transaction> transactions;       // in the order in which they were first seen
  std::map<TransactionId, Refusal> refusals;  // of those that the SA refused
  std::vector<Outage> outages;                // by group
  std::vector<PathSeen> paths;                // the first answer for each source, destination, P_Key and SL
  std::vector<SmStart> sm_starts;
  std::map<GroupId, RouteCheck> routes;  // at the end, of the groups with members
  std::vector<LoggedError> log;
  std::vector<GroupAttachment> attachments;
  std::vector<OpenQuestion> unread;        // what a table or a snapshot failed to show
  std::optional<FrameRef> overlong_table;  // where an SA table first passed the limit
  std::map<PointId, ManagementPoint> points;
  Interval when{kForever, kAlways};  // of the MADs

  const FabricGroup* group(const Gid& mgid) const;
  const FabricPort* port(PortRef ref) const;
  std::optional<PortRef> port_of(const Gid& gid) const;
  // The port that has this LID, if its GID is known.
  std::optional<Gid> gid_of_lid(uint16_t lid) const;
  // The description, else the GUID or LID.
  std::string node_name(NodeId node) const;
  // "leaf1 port 3"; for an adapter with one port, its name alone.
  std::string port_name(PortRef ref) const;
  // "node03 HCA-1", or the GID where it has no name.
  std::string name_of(const Gid& gid) const;
  // "node03 HCA-1 (fe80::2:c903:a1:31)", or the GID.
  std::string full_name_of(const Gid& gid) const;
};

// From what is known so far, which may be no more than what came before the reply.
Refusal judge_refusal(const FabricState& fabric, TransactionId transaction);
// The refusal that a line of `log` reports, if it does.
std::optional<Refusal> judge_logged(const FabricState& fabric, size_t line);
// The request beside what the group and the port had at that time, with the field that failed marked.
std::vector<Refusal::Field> compare_join(const FabricState& fabric, TransactionId transaction);

// Whether a packet or attachment with this MLID misses the group at that time: the life that it should
// follow.
const GroupLife* life_with_other_mlid(const FabricGroup& group, uint16_t mlid, Time time);
// Whether --group lets it through, by any MLID that it had.
bool is_chosen(const FabricGroup& group, const wire::GroupFilter& filter);
// Equal for MGIDs that differ only in flags, scope, IPoIB or rdma_cm signature, or partition.
Gid likeness_of(const Gid& mgid);
// The group that a stream is sent to, if it is an InfiniBand one.
const FabricGroup* group_of(const FabricState& fabric, const Stream& stream);
std::optional<Gid> sender_port_of(const FabricState& fabric, const Stream& stream);

// ---- The MLID pool

struct PoolUse {
  struct Holder {
    Gid gid;
    uint32_t groups = 0;  // of which it is a full member
    uint32_t alone = 0;   // the only one
  };
  struct Kind {
    std::string_view name;  // "IPoIB IPv4", "IPv6 solicited-node", ...
    uint32_t groups = 0;
  };

  uint32_t used = 0;            // MLIDs of the groups that were seen
  uint16_t highest = 0;         // MLID
  uint32_t without_holder = 0;  // MLIDs whose groups have no known full member
  std::vector<Holder> holders;  // the largest first
  std::vector<Kind> kinds;      // the largest first
};

// The switch with the smallest multicast table, which is the pool's size.
std::optional<NodeId> pool_limiter(const FabricState& fabric);
std::optional<uint32_t> pool_size(const FabricState& fabric);
// Takes time in proportion to all memberships.
PoolUse pool_use(const FabricState& fabric, Time time);
std::string_view group_kind(const Gid& mgid);
bool is_solicited_node(const Gid& mgid);
bool is_broadcast(const Gid& mgid);

// ---- Routes

// Where the switches take a packet that enters the fabric at one port.
struct Walk {
  struct Hop {
    PortRef in;                    // where it enters a switch
    std::optional<size_t> parent;  // the hop before
  };

  std::vector<Hop> hops;                                   // each switch once
  absl::flat_hash_map<uint64_t, size_t> arrivals;          // port GUID to the hop that delivers there
  std::vector<std::pair<size_t, PortRef>> second_entries;  // a hop, and its port that leads to a switch again
  std::vector<NodeId> unknown;  // switches on the way whose table or cabling is unknown
  bool one_way = false;         // some link that it took carries nothing back
};

// The switch port that an adapter's port is cabled to.
std::optional<PortRef> entry_of(const FabricState& fabric, const Gid& gid);
// `entry` is the switch's port.
Walk walk_route(const FabricState& fabric, uint16_t mlid, PortRef entry, Time time);

// Nothing if the walk reaches the member, or if that cannot be told.
std::optional<RouteGap> route_gap(const FabricState& fabric, uint16_t mlid, const Walk& walk,
                                  const Gid& member, Time time);
// The switch ports around the walk's first cycle, each leading to the next one's switch.
std::vector<PortRef> route_cycle(const FabricState& fabric, const Walk& walk);

RouteCheck check_route(const FabricState& fabric, uint16_t mlid,
                       const std::vector<const MemberPeriod*>& members, Time time);

// A group's multicast tree, for drawing.
struct MulticastTree {
  struct Link {
    enum class State : uint8_t { ok, broken, looping };

    PortRef from;  // a switch's port
    PortRef to;
    State state = State::ok;
  };

  uint16_t mlid = 0;
  std::vector<Link> links;  // each cable once: those in the entries, and the members' own
  std::vector<RouteGap> gaps;
  std::vector<PortRef> cycle;
  std::vector<NodeId> unknown;  // switches whose tables were not seen
};

// Without links if the group has no MLID at that time.
MulticastTree multicast_tree(const FabricState& fabric, const FabricGroup& group, Time time);

}  // namespace mcscope::analyzer
