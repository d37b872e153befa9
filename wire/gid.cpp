#include "wire/gid.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include "base/text.hpp"

namespace mcscope {
namespace {

// IPoIB signs its MGIDs with 401b and 601b, rdma_cm's UDP port space with 4001 and 6001.
bool signed_as(const Gid& mgid, uint8_t family) {
  return mgid.bytes[0] == 0xff && mgid.bytes[1] >> 4 == 1 && mgid.bytes[2] == family &&
         (mgid.bytes[3] == 0x1b || mgid.bytes[3] == 0x01);
}
bool maps_ipv4(const Gid& mgid) { return signed_as(mgid, 0x40); }
bool maps_ipv6(const Gid& mgid) { return signed_as(mgid, 0x60); }

}  // namespace

std::optional<Gid> Gid::parse(std::string_view text) {
  const std::string terminated(text);
  Gid gid;
  if (inet_pton(AF_INET6, terminated.c_str(), gid.bytes.data()) == 1) return gid;
  if (inet_pton(AF_INET, terminated.c_str(), gid.bytes.data()) == 1) return from_ipv4(be32(gid.bytes.data()));
  return std::nullopt;
}

std::string Gid::text() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return inet_ntop(AF_INET6, bytes.data(), buffer.data(), buffer.size());
}

std::string Gid::short_text() const {
  return is_ipv4() ? fmt::format("{}.{}.{}.{}", bytes[12], bytes[13], bytes[14], bytes[15]) : text();
}

std::optional<Gid> ip_group_of(const Gid& mgid) {
  if (mgid.is_ipv4()) return mgid;
  if (mgid.bytes[0] != 0xff) return std::nullopt;
  if (maps_ipv4(mgid)) return Gid::from_ipv4(mgid.ipv4() | 0xe000'0000);
  if (maps_ipv6(mgid)) {
    const uint64_t scope = mgid.bytes[1] & 0xfU;
    return Gid::from_halves((0xff00 | scope) << 48 | (mgid.prefix() & 0xffff), mgid.guid());
  }
  const bool roce_v1 = mgid.prefix() == 0xff0e'0000'0000'0000 && mgid.guid() >> 32 == 0xffff;
  if (roce_v1) return Gid::from_ipv4(mgid.ipv4());
  const bool chosen_by_sa = be16(mgid.bytes.data() + 2) == 0xa01b;
  return chosen_by_sa ? std::nullopt : std::optional(mgid);
}

std::optional<uint16_t> pkey_of(const Gid& mgid) {
  if (!maps_ipv4(mgid) && !maps_ipv6(mgid)) return std::nullopt;
  return be16(mgid.bytes.data() + 4);
}

bool stands_for(const Gid& mgid, const Gid& group) {
  if (mgid == group) return true;
  if (maps_ipv6(mgid) && group.bytes[0] == 0xff && !pkey_of(group)) {
    return mgid.guid() == group.guid() && (mgid.prefix() & 0xffff) == (group.prefix() & 0xffff);
  }
  return ip_group_of(mgid) == group;
}

std::string group_text(const Gid& mgid) {
  const auto ip = ip_group_of(mgid);
  if (!ip || *ip == mgid) return mgid.short_text();
  const auto pkey = pkey_of(mgid);
  if (!pkey) return fmt::format("{} ({}, RoCEv1)", mgid.text(), ip->short_text());
  const bool broadcast = ip->is_ipv4() && ip->ipv4() == 0xffff'ffff;
  return fmt::format("{} ({}, partition {:#06x})", mgid.text(), broadcast ? "broadcast" : ip->short_text(),
                     *pkey);
}

std::string mac_text(Mac mac) {
  std::string text;
  for (int shift = 40; shift >= 0; shift -= 8) text += fmt::format("{:02x}:", mac >> shift & 0xff);
  text.pop_back();
  return text;
}

std::optional<Mac> parse_mac(std::string_view text) {
  const auto octets = split(text, text.find('-') == std::string_view::npos ? ':' : '-');
  if (octets.size() != 6) return std::nullopt;
  Mac mac = 0;
  for (const auto octet : octets) {
    const auto value = parse_number("0x" + std::string(octet));
    if (!value || octet.size() != 2) return std::nullopt;
    mac = mac << 8 | *value;
  }
  return mac;
}

}  // namespace mcscope
