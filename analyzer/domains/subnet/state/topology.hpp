// Keeps the nodes, their ports and the switches' tables, from SMPs and from text.
#pragma once

#include "analyzer/core/domain.hpp"
#include "analyzer/domains/subnet/state/table_keeper.hpp"
#include "analyzer/domains/subnet/text/facts.hpp"

namespace mcscope::analyzer {

class Topology {
 public:
  Topology(SubnetState& fabric, MemberTable& member_table) : fabric_(fabric), member_table_(member_table) {}

  void observe_smp(const Observation& seen, const wire::mad::Header& header);
  void observe_counters(const Observation& seen, const wire::mad::Header& header);
  // What a host says of its own port.
  void observe_host(const Observation& seen);
  // A port that is known only by this LID asked the SA for itself.
  void name_lid(uint16_t lid, const Gid& gid);

  void read_nodes(const FabricFacts& facts, InputId input);
  // After all MADs, in this order.
  void finish_tables() { tables_.finish(fabric_); }
  void read_tables(const FabricFacts& facts, InputId input);

 private:
  // One point's SMPs.
  struct View {
    // The first request of what may be an SM's first sweep.
    struct Sweep {
      uint32_t transaction = 0;
      uint32_t requests = 0;  // since
      Stamp start;
    };

    absl::flat_hash_map<std::string, PortRef> routes;              // directed route to where it arrives
    absl::flat_hash_set<std::pair<uint32_t, uint32_t>> open_sets;  // by recording and transaction
    std::optional<uint32_t> last_set;
    std::optional<Sweep> sweep;
    std::optional<PortRef> own_port;
  };
  struct Master {
    wire::mad::SmInfo info;
    Time seen = 0;
  };

  void request(View& view, const Observation& seen, const wire::mad::Header& header,
               const wire::mad::Smp& smp);
  void started(const Observation& seen, Stamp start, bool ids_reused);
  PortRef target(View& view, const Observation& seen, const wire::mad::Smp& smp);
  void node_info(View& view, const Observation& seen, const wire::mad::Smp& smp);
  void port_info(PortRef ref, const wire::mad::PortInfo& info, Stamp now);
  void link_went_down(PortRef ref, Stamp now);
  void sm_info(const wire::mad::SmInfo& info, Stamp now);

  NodeId node_with_guid(uint64_t guid);
  NodeId node_in_text(uint64_t guid);
  void join_nodes(uint64_t node_guid, uint64_t port_guid);
  PortRef port_with_lid(uint16_t lid);
  FabricPort& port(PortRef ref) { return fabric_.nodes[ref.node].ports[ref.number]; }
  void set_guid(PortRef ref, uint64_t guid);
  void set_lid(PortRef ref, uint16_t lid);
  void link(PortRef one, PortRef other);

  TableKeeper tables_;
  SubnetState& fabric_;
  MemberTable& member_table_;
  absl::flat_hash_map<uint64_t, NodeId> node_by_guid_;
  absl::flat_hash_set<uint16_t> extended_errors_;  // the LIDs that have 64-bit error counters
  std::map<PointId, View> views_;
  std::optional<NodeId> first_switch_;  // from the SM
  std::optional<Master> master_;
};

}  // namespace mcscope::analyzer
