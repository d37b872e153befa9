// An InfiniBand subnet over time, as MADs and the tools' text showed it. Views get it by Analysis::state().
#pragma once

#include <absl/container/flat_hash_set.h>

#include "analyzer/core/fabric_routes.hpp"
#include "analyzer/domains/subnet/state/mgids.hpp"
#include "analyzer/domains/subnet/state/pool.hpp"
#include "analyzer/domains/subnet/state/table_readings.hpp"
#include "analyzer/domains/subnet/state/transaction.hpp"
#include "analyzer/domains/subnet/text/facts.hpp"

namespace mcscope::analyzer {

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

// Its texts are printable.
struct KernelLogged : FabricFacts::KernelLine {
  FrameRef at;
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

// What a point's MADs say about its own place.
struct ManagementPoint {
  bool at_sm = false;
  std::optional<Gid> requester;  // the one port whose SA requests it holds
  Interval when{kForever, kAlways};
};

// A sign that no SM serves a point.
struct Unserved {
  PointId point = 0;
  Interval when;
  FrameRef at;
  bool never_activated = false;  // its port stays in INIT; else nothing listens at the SM's address
};

struct ListedEntry {
  FrameRef at;
  PortSet ports;
};

// An entry on which two texts of one switch's table differ.
struct Dispute {
  NodeId node = 0;
  uint16_t mlid = 0;
  std::array<ListedEntry, 2> entries;
};

// A group's route at one moment.
struct CheckedRoute {
  GroupId group = 0;
  uint16_t mlid = 0;
  Time time = kForever;  // which is the end
  size_t members = 0;
  RouteCheck check;
};

struct SubnetState : FabricState {
  History<uint32_t> mlids_in_use;  // by groups that were seen
  History<PoolCount> pool;
  std::vector<Creation> creations;
  absl::flat_hash_set<uint64_t> starved_ports;  // the GUIDs of those that were told "no resources"
  // Those of them that were in no group but broadcast ones then, and so not at a limit of their own.
  absl::flat_hash_set<uint64_t> starved_without_groups;

  std::deque<Transaction> transactions;                    // in the order in which they were first seen
  std::deque<std::vector<TransactionId>> transactions_of;  // by group
  std::map<TransactionId, Refusal> refusals;               // of those that the SA refused
  std::vector<Outage> outages;                             // by group
  std::vector<SmStart> sm_starts;
  std::vector<Interval> sm_absences;  // from the SA's last answer to its next
  std::vector<Unserved> unserved;
  // The SM's own port, where only its cable was recorded: its joins and leaves never get there.
  std::optional<uint64_t> unseen_joiner;
  TableReadings table_readings;
  bool snapshot_given = false;
  bool has_snapshot = false;  // which read all the tables
  std::vector<Dispute> disputes;
  std::vector<CheckedRoute> routes;  // by group, each one's end first
  std::vector<LoggedError> log;
  std::vector<KernelLogged> kernel_log;
  std::vector<Evidence> waiting_ports;  // by name: those that a text shows with a link, but not activated
  std::vector<GroupAttachment> attachments;
  std::vector<OpenQuestion> unread;        // what a table or a snapshot failed to show
  std::optional<FrameRef> overlong_table;  // where an SA table first passed the limit
  std::map<PointId, ManagementPoint> points;

  // Whether an SM had been seen to start by then.
  bool seen_from_start(Time time) const { return !sm_starts.empty() && sm_starts.front().time <= time; }
  GroupId id_of(const FabricGroup& known) const { return group_by_mgid.at(known.mgid); }
};

// The code of the finding for a join or leave that got no answer.
Code code_of_silence(const SubnetState& fabric, const Transaction& transaction);
// From what is known so far, which may be no more than what came before the reply.
Refusal judge_refusal(const SubnetState& fabric, TransactionId transaction);
// The refusal that a line of `log` reports, if it does.
std::optional<Refusal> judge_logged(const SubnetState& fabric, size_t line);
// The request beside what the group and the port had at that time, with the field that failed marked.
std::vector<Refusal::Field> compare_join(const SubnetState& fabric, TransactionId transaction);

// Whether --group lets it through, by any MLID that it had.
bool is_chosen(const FabricGroup& group, const wire::GroupFilter& filter);
// "the SM starts anew"
std::string_view loss_text(MemberPeriod::End why);

}  // namespace mcscope::analyzer
