// What tells one stream from another in a capture.
#pragma once

#include "wire/gid.hpp"

namespace mcscope::analyzer {

struct StreamKey {
  enum class Kind : uint32_t {
    rdma,
    udp,
    unicast,  // a UD QP's other sends, which only explain gaps in its PSNs
  };

  Gid group;
  Gid source;
  uint32_t sender = 0;  // the QPN, or the source port and group port
  Kind kind = Kind::rdma;
  bool unsequenced = false;  // the messages that a feed sends outside its sequence

  auto operator<=>(const StreamKey&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const StreamKey& key) {
    return Hash::combine(std::move(hash), key.group, key.source, key.sender);
  }
  // The same in every run, unlike Abseil's.
  uint64_t stable_hash() const;
};

inline uint64_t mix(uint64_t a, uint64_t b) {
  const auto product = static_cast<unsigned __int128>(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xd1b54a32d192ed03);
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

inline uint64_t StreamKey::stable_hash() const {
  return mix(mix(group.prefix(), group.guid()), mix(mix(source.prefix(), source.guid()), sender));
}

}  // namespace mcscope::analyzer
