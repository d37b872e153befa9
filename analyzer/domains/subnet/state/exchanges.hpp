// Pairs the SA's requests with its replies, across retries and across points.
#pragma once

#include "analyzer/domains/subnet/state/topology.hpp"
#include "wire/mad/rmpp.hpp"

namespace mcscope::analyzer {

class Exchanges {
 public:
  Exchanges(SubnetState& fabric, MemberTable& member_table, Topology& topology)
      : fabric_(fabric), member_table_(member_table), topology_(topology) {}

  void observe(const Observation& seen, const wire::mad::Header& header);
  void timed_out(const Observation& seen, uint32_t id);
  // The recording is of one program's MADs, and not of all that pass its port.
  void note_program(uint32_t recording) { programs_.insert(recording); }
  // Takes what there is of unfinished tables, and settles each transaction's result. `watched` says whether a
  // point's recording covers a time.
  void finish(const std::function<bool(PointId, const Interval&)>& watched);

 private:
  struct Query {
    uint64_t component_mask = ~uint64_t{0};  // as if it had asked for little, where the request was not seen
    Stamp asked;
    Stamp answered;
    size_t stride = 0;
    uint16_t attribute = 0;
    wire::mad::Reassembly table;
  };
  // The point, the program's recording if it is one, the requester's LID and the lower ID.
  using QueryKey = std::tuple<PointId, uint32_t, uint16_t, uint32_t>;

  struct Message {
    const Observation& seen;
    const wire::mad::Header& header;
    const wire::mad::SaMessage& sa;
  };

  void membership(const Message& message);
  std::optional<TransactionId> find(const Message& message, const wire::mad::McMember& record,
                                    bool leave) const;
  bool from_same_place(const Transaction::Sighting& sighting, const Observation& seen) const;
  bool may_be_copy(const Transaction& known, const Message& message) const;
  void note_requester(const Message& message, const Gid& gid);
  void apply(Transaction& transaction, const wire::mad::McMember& reply, Stamp now);
  void query(const Message& message, QueryKey key);
  void read_table(const Query& query);
  void read_path(const wire::mad::PathRecord& record, Stamp now);
  void notice(const Message& message);
  void settle(Transaction& transaction) const;

  SubnetState& fabric_;
  MemberTable& member_table_;
  Topology& topology_;
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, TransactionId> latest_;  // by port GUID and lower ID
  std::vector<TransactionId> earlier_;  // for each, the one before with the same key; its own number for none
  absl::flat_hash_map<QueryKey, Query> queries_;
  size_t table_bytes_ = 0;
  uint16_t sa_lid_ = 0;  // as a cable showed it
  absl::flat_hash_set<uint32_t> programs_;
  absl::flat_hash_map<PointId, uint16_t> requester_lid_;
  absl::flat_hash_set<PointId> with_many_requesters_;
  absl::flat_hash_set<std::tuple<Gid, Gid, uint16_t, uint8_t>> paths_;
};

}  // namespace mcscope::analyzer
