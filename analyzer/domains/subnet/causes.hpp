// Why the subnet did not bring a packet to a port, or brought it twice.
#pragma once

#include <mutex>

#include "analyzer/domains/subnet/domain.hpp"
#include "analyzer/domains/subnet/state/subnet_state.hpp"

namespace mcscope::analyzer {

// May be used from several threads.
class FabricCauses {
 public:
  FabricCauses(const Analysis& analysis, const SubnetState& fabric);

  Code missing(const Misdelivery& message) const;
  Code duplicate(const Misdelivery& message) const;

  // For the findings, which ask again about the first message of what they report.
  const FabricGroup* group_sent_to(const Stream& stream) const { return sent_of(stream).group; }
  std::optional<Gid> sending_port(const Stream& stream) const { return sent_of(stream).sender; }
  bool has_streams(const FabricGroup& group) const { return sent_to_.contains(group.mgid); }
  // The port's outage that made a hole in a stream: `between` is the arrivals around `time`.
  const Outage* outage_of(const FabricGroup& group, const Gid& port, Time time,
                          const Interval& between) const;
  // The break in the tables that kept a message from the point.
  std::optional<RouteGap> gap_before(const Stream& stream, PointId point, Time time,
                                     const Interval& between) const;

 private:
  struct Sent {
    const FabricGroup* group = nullptr;
    std::optional<Gid> sender;
  };
  // What the tables do between two ports while none of them changes.
  struct Way {
    bool broken = false;
    bool reaches = false;
    bool loops = false;
    NodeId lacking = 0;      // the switch that breaks it
    bool at_member = false;  // it lacks the member's own port
  };

  const MemberPeriod* member_at(const FabricGroup& group, PointId point, Time time) const;
  bool sibling_got_all(const Misdelivery& message) const;
  Code sender_cause(const Misdelivery& message, const Sent& sent, const MemberPeriod* member) const;
  std::optional<Time> seen_broken(const Sent& sent, const MemberPeriod& member, Time time,
                                  const Interval& between) const;
  Code route_cause(const Misdelivery& message, const Sent& sent, const MemberPeriod& member) const;
  Way way(uint16_t mlid, const Gid& from, const Gid& to, Time time) const;
  const MemberPeriod* period_of(const FabricGroup& group, const Gid& port, Time time) const;
  const Sent& sent_of(const Stream& stream) const {
    return streams_.at(static_cast<size_t>(&stream - analysis_.streams.data()));
  }
  bool in_similar_group(const Gid& mgid, const Gid& port, Time time) const;

  const Analysis& analysis_;
  const SubnetState& fabric_;
  std::vector<Sent> streams_;
  absl::flat_hash_set<Gid> sent_to_;
  absl::flat_hash_map<std::pair<Gid, uint64_t>, std::vector<const Outage*>> outages_;  // by MGID and GUID
  absl::flat_hash_map<std::pair<Gid, uint64_t>, std::vector<const MemberPeriod*>> periods_;
  absl::flat_hash_map<Gid, std::vector<const FabricGroup*>> alike_;
  absl::flat_hash_map<uint16_t, std::vector<Time>> table_changes_;  // by MLID

  mutable std::mutex ways_lock_;
  mutable absl::flat_hash_map<std::tuple<uint16_t, uint64_t, uint64_t, size_t>, Way> ways_;
};

}  // namespace mcscope::analyzer
