// What other domains may know of an InfiniBand subnet. The subnet's domain fills it in, and keeps the rest.
#pragma once

#include <deque>
#include <map>

#include "analyzer/core/analysis.hpp"
#include "analyzer/core/fabric_groups.hpp"
#include "analyzer/core/fabric_nodes.hpp"

namespace mcscope::analyzer {

struct PathSeen {
  Time time = 0;
  FrameRef at;
  wire::mad::PathRecord record;
};

struct FabricState {
  std::vector<FabricNode> nodes;
  absl::flat_hash_map<uint64_t, PortRef> port_by_guid;
  absl::flat_hash_map<uint16_t, PortRef> port_by_lid;
  absl::flat_hash_map<uint16_t, Gid> gid_by_lid;     // from SA requests
  absl::flat_hash_map<uint64_t, std::string> names;  // of ports outside the topology, by GUID
  std::map<PointId, Gid> gid_by_point;
  uint64_t subnet_prefix = 0xfe80'0000'0000'0000;
  bool discovered_by_sm = false;  // an SM's first sweep was seen

  std::deque<FabricGroup> groups;
  absl::flat_hash_map<Gid, GroupId> group_by_mgid;
  std::vector<PathSeen> paths;       // the first answer for each source, destination, P_Key and SL
  Interval when{kForever, kAlways};  // of the MADs

  const FabricGroup* group(const Gid& mgid) const;
  const FabricPort* port(PortRef ref) const;
  std::optional<PortRef> port_of(const Gid& gid) const;
  // The port that has this LID, if its GID is known.
  std::optional<Gid> gid_of_lid(uint16_t lid) const;
  // The description, with the GUID if another node has the same; else the GUID or LID.
  std::string node_name(NodeId node) const;
  // "leaf1 port 3"; for an adapter with one port, its name alone.
  std::string port_name(PortRef ref) const;
  // "node03 HCA-1", or the GID where it has no name.
  std::string name_of(const Gid& gid) const;
  // "node03 HCA-1 (fe80::2:c903:a1:31)", or the GID.
  std::string full_name_of(const Gid& gid) const;
};

// The group that a stream is sent to, if it is an InfiniBand one.
const FabricGroup* group_of(const FabricState& fabric, const Stream& stream);
std::optional<Gid> sender_port_of(const FabricState& fabric, const Stream& stream);

}  // namespace mcscope::analyzer
