// Why the subnet did not bring a packet to a port, or brought it twice.
#pragma once

#include <mutex>

#include "analyzer/model/fabric.hpp"
#include "analyzer/track/tracker.hpp"

namespace mcscope::analyzer {

// May be used from several threads.
class FabricCauses {
 public:
  FabricCauses(const Analysis& analysis, const FabricState& fabric);

  Code missing(const Fate& fate) const;
  Code duplicate(const Fate& fate) const;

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
    Time read_at = kAlways;  // when the table that breaks it was first seen
  };

  const Outage* outage_of(const FabricGroup& group, const Gid& port, Time time) const;
  Code route_cause(const Fate& fate, const Sent& sent, const MemberSpell& member) const;
  Way way(uint16_t mlid, const Gid& from, const Gid& to, Time time) const;
  const MemberSpell* spell_of(const FabricGroup& group, const Gid& port, Time time) const;
  const Sent& sent_of(const Stream& stream) const {
    return streams_.at(static_cast<size_t>(&stream - analysis_.streams.data()));
  }
  bool in_similar_group(const Gid& mgid, const Gid& port, Time time) const;

  const Analysis& analysis_;
  const FabricState& fabric_;
  std::vector<Sent> streams_;
  absl::flat_hash_map<std::pair<Gid, uint64_t>, std::vector<const Outage*>> outages_;  // by MGID and GUID
  absl::flat_hash_map<std::pair<Gid, uint64_t>, std::vector<const MemberSpell*>> spells_;
  absl::flat_hash_map<Gid, std::vector<const FabricGroup*>> alike_;
  absl::flat_hash_map<uint16_t, std::vector<Time>> table_changes_;  // by MLID

  mutable std::mutex ways_lock_;
  mutable absl::flat_hash_map<std::tuple<uint16_t, uint64_t, uint64_t, size_t>, Way> ways_;
};

}  // namespace mcscope::analyzer
