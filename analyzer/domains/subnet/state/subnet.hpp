// Follows an InfiniBand subnet, one observation at a time.
#pragma once

#include "analyzer/domains/subnet/state/exchanges.hpp"
#include "analyzer/domains/subnet/state/sm_presence.hpp"

namespace mcscope::analyzer {

class Subnet {
 public:
  // Whether a point's recording holds all that happened there in a time.
  using Watched = std::function<bool(PointId, const Interval&)>;

  explicit Subnet(Watched watched);
  Subnet(const Subnet&) = delete;

  void read(FabricFacts facts, InputId input);
  void observe(const Observation& seen);
  // Adds what needs all the evidence: the switches' tables, the text's groups, refusals and outages.
  void finish();
  void name_points(const std::vector<Point>& points);

  const SubnetState& state() const { return *fabric_; }
  std::shared_ptr<const SubnetState> share() const { return fabric_; }

 private:
  void observe_event(const Observation& seen);
  void attach(const Observation& seen, uint32_t qpn, const Gid& mgid, uint16_t mlid, bool attaching);
  void read_groups(const FabricFacts& facts, InputId input);
  bool sm_in_view(Time time) const;

  std::shared_ptr<SubnetState> fabric_ = std::make_shared<SubnetState>();
  Watched watched_;
  MemberTable member_table_;
  Topology topology_;
  Exchanges exchanges_;
  SmPresence sm_presence_{*fabric_};
  std::vector<std::pair<FabricFacts, InputId>> texts_;
  absl::flat_hash_set<uint16_t> hidden_partitions_;
  Time groups_asked_ = kForever;  // by the latest snapshot
  absl::flat_hash_map<std::tuple<PointId, uint32_t, Gid>, size_t> attached_;
};

}  // namespace mcscope::analyzer
