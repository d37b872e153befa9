// Addresses. A Gid holds a GID, an MGID or an IP address; IPv4 is mapped as ::ffff:a.b.c.d.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/bytes.hpp"

namespace mcscope {

struct Gid {
  std::array<uint8_t, 16> bytes{};

  static Gid from_bytes(const uint8_t* sixteen) { return load<Gid>(sixteen); }
  static Gid from_halves(uint64_t prefix, uint64_t guid) {
    Gid gid;
    put_be64(gid.bytes.data(), prefix);
    put_be64(gid.bytes.data() + 8, guid);
    return gid;
  }
  static Gid from_ipv4(uint32_t address) { return from_halves(0, 0xffff'0000'0000 | address); }
  // An IPv4 or IPv6 address in any usual spelling.
  static std::optional<Gid> parse(std::string_view text);

  uint64_t prefix() const { return be64(bytes.data()); }
  uint64_t guid() const { return be64(bytes.data() + 8); }
  uint32_t ipv4() const { return be32(bytes.data() + 12); }
  bool empty() const { return prefix() == 0 && guid() == 0; }
  bool is_ipv4() const { return prefix() == 0 && guid() >> 32 == 0xffff; }
  bool is_multicast() const { return bytes[0] == 0xff || (is_ipv4() && bytes[12] >> 4 == 0xe); }

  // As inet_ntop writes it.
  std::string text() const;
  // The same, but an IPv4 address without its ::ffff: prefix.
  std::string short_text() const;

  bool operator==(const Gid& other) const { return prefix() == other.prefix() && guid() == other.guid(); }
  std::strong_ordering operator<=>(const Gid& other) const {
    return prefix() != other.prefix() ? prefix() <=> other.prefix() : guid() <=> other.guid();
  }
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Gid& gid) {
    return Hash::combine(std::move(hash), gid.prefix(), gid.guid());
  }
};

// The IP group that an MGID stands for. IPoIB keeps only 80 bits of an IPv6 group, so its scope is the
// MGID's.
std::optional<Gid> ip_group_of(const Gid& mgid);
// The partition in an IPoIB or rdma_cm MGID.
std::optional<uint16_t> pkey_of(const Gid& mgid);
// Whether `mgid` is `group`, or is what the IP group `group` maps to on some link.
bool stands_for(const Gid& mgid, const Gid& group);
// "239.1.1.1", or "ff12:401b:ffff::f01:101 (239.1.1.1, partition 0xffff)"
std::string group_text(const Gid& mgid);

using Mac = uint64_t;  // the low 48 bits
std::string mac_text(Mac mac);
std::optional<Mac> parse_mac(std::string_view text);

}  // namespace mcscope
