// What stands in for each address, key and name. Values that are the same everywhere stay, and so do the
// relations between addresses on which the diagnoses rest.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>

#include "analyzer/anonymize/secret.hpp"
#include "wire/gid.hpp"

namespace mcscope::analyzer::anonymize {

// The MAC to which Ethernet sends an IP group.
Mac mac_of_group(const Gid& group);

class Aliases {
 public:
  // The points' aliases sort as their names do.
  Aliases(const std::vector<std::string>& points, const SecretKey& key);

  const Secret& secret() const { return secret_; }

  // Any IP address, GID or MGID.
  Gid address(const Gid& original);
  // Either half of a GID that a table's segments cut in two. The first does not depend on the second.
  uint64_t first_half(uint64_t prefix);
  uint64_t guid(uint64_t original);
  Mac mac(Mac original);
  uint16_t pkey(uint16_t original);
  uint32_t qkey(uint32_t original);
  // For a number that matters only by being zero, or equal to another.
  uint64_t opaque(uint64_t original) const;

  // `kind` and a number, such as "program2". An empty name stays empty.
  std::string name(std::string_view kind, std::string_view original);
  std::string host(std::string_view original);
  // Of a host, if it is one's name with or without its domain.
  std::string neighbour(std::string_view original);
  // A netdev, an RDMA device, or DEVICE:PORT.
  std::string device(std::string_view original);

  // A line for each alias, with a tab before what it stands for.
  std::string table() const;

 private:
  using Names = std::map<std::string, std::string, std::less<>>;

  Gid new_address(const Gid& original);
  uint32_t ipv4_group(uint32_t group) const;
  uint64_t group_end(const Gid& group);
  uint32_t group_id(uint32_t id) const;
  uint64_t interface_id(uint64_t original) const;
  uint64_t vendor(uint64_t oui) const;
  uint64_t serial(uint64_t original) const;

  Secret secret_;
  absl::flat_hash_map<Gid, Gid> addresses_;
  absl::flat_hash_map<Mac, Mac> macs_;
  absl::flat_hash_map<uint64_t, uint64_t> guids_;
  absl::flat_hash_map<uint16_t, uint16_t> pkeys_;
  absl::flat_hash_map<uint32_t, uint32_t> qkeys_;
  Names points_;
  std::map<std::string, Names, std::less<>> names_;  // by kind
};

}  // namespace mcscope::analyzer::anonymize
