#include "analyzer/anonymize/aliases.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "wire/chatter.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

using Use = Secret::Use;

constexpr uint32_t kSerialMask = 0xff'ffff;      // the part of a MAC that its EUI-64 and solicited group have
constexpr uint32_t kMacGroupMask = 0x7f'ffff;    // the part of an IPv4 group that its MAC has
constexpr uint32_t kMgidGroupMask = 0xfff'ffff;  // and that its IPoIB MGID has
constexpr uint32_t kBroadcast = 0xffff'ffff;
constexpr uint32_t kLastControlId = 0x1'0003;
constexpr uint64_t kRoceV1Group = 0xff0e'0000'0000'0000;

bool is_zero(uint64_t value) { return value == 0; }

// Those of network control, and the ones relative to the local scope (RFC 5771 and RFC 2365).
bool is_assigned_group(uint32_t group) {
  return group >> 9 == 0xe000'0000 >> 9 || group >> 8 == 0xef'ffff || wire::is_chatter(Gid::from_ipv4(group));
}

bool is_assigned_id(uint64_t id) { return id <= 0x1ff || (id >= 0x1'0000 && id <= kLastControlId); }

uint16_t signature_of(const Gid& mgid) { return be16(&mgid.bytes[2]); }

template <class Map, class Make>
typename Map::mapped_type remembered(Map& known, const typename Map::key_type& original, Make make) {
  if (const auto found = known.find(original); found != known.end()) return found->second;
  auto alias = static_cast<typename Map::mapped_type>(make());
  known.emplace(original, alias);
  return alias;
}

}  // namespace

Mac mac_of_group(const Gid& group) {
  return group.is_ipv4() ? 0x0100'5e00'0000 | (group.ipv4() & kMacGroupMask)
                         : 0x3333'0000'0000 | group.ipv4();
}

Aliases::Aliases(const std::vector<std::string>& points, const SecretKey& key) : secret_(key) {
  const size_t digits = std::to_string(points.size()).size();
  for (const std::string& point : points)
    points_.emplace(point, fmt::format("point{:0{}}", points_.size() + 1, digits));
}

Gid Aliases::address(const Gid& original) {
  return remembered(addresses_, original, [&] {
    const Gid alias = new_address(original);
    // A group's MAC may be a well-known group's too, and would then stay.
    if (original.is_multicast() && alias != original)
      macs_.try_emplace(mac_of_group(original), mac_of_group(alias));
    return alias;
  });
}

Gid Aliases::new_address(const Gid& original) {
  if (original.is_ipv4()) {
    const uint32_t ip = original.ipv4();
    if (original.is_multicast()) return Gid::from_ipv4(ipv4_group(ip));
    if (ip == 0 || ip == kBroadcast || ip >> 24 == 127) return original;
    return Gid::from_ipv4(static_cast<uint32_t>(
        secret_.permute_prefixes(Use::ipv4, ip, 32, {{0, 8}, {0x7f00'0000, 8}, {0xe000'0000, 4}})));
  }
  if (original == Gid::from_halves(0, 1)) return original;
  return Gid::from_halves(first_half(original.prefix()),
                          original.is_multicast() ? group_end(original) : interface_id(original.guid()));
}

// The first nine bits stay: they tell the scope, and whether the group is source-specific.
uint32_t Aliases::ipv4_group(uint32_t group) const {
  const uint32_t block = group & ~kMacGroupMask;
  const auto assigned = [&](uint64_t rest) { return is_assigned_group(block | static_cast<uint32_t>(rest)); };
  return block | static_cast<uint32_t>(
                     secret_.permute_around(Use::ipv4_group, group & kMacGroupMask, 23, 0, assigned));
}

// An IPv6 group is changed piece by piece, because IPoIB keeps its last 80 bits and Ethernet its last 32.
uint64_t Aliases::first_half(uint64_t prefix) {
  if (prefix >> 56 != 0xff) {
    return secret_.permute_prefixes(Use::prefix, prefix, 64, {{0, 64}, {0xfe80'0000'0000'0000, 64}});
  }
  constexpr uint16_t kChosenBySa = 0xa01b;
  const Gid group = Gid::from_halves(prefix, 0);
  uint64_t middle = prefix >> 16 & 0xffff'ffff;
  if (const auto partition = pkey_of(group)) {
    middle = (middle & 0xffff'0000) | pkey(*partition);
  } else if (signature_of(group) == kChosenBySa) {
    middle = (middle & 0xffff'0000) | secret_.permute_around(Use::group, middle & 0xffff, 16, 0, is_zero);
  } else {
    middle = secret_.permute_around(Use::group, middle, 32, 1, [&](uint64_t other) {
      const Gid like = Gid::from_halves((prefix & 0xffff'0000'0000'0000) | other << 16, 0);
      return other == 0 || pkey_of(like) || signature_of(like) == kChosenBySa;
    });
  }
  return (prefix & 0xffff'0000'0000'0000) | middle << 16 |
         secret_.permute_around(Use::group, prefix & 0xffff, 16, 2, is_zero);
}

uint64_t Aliases::group_end(const Gid& group) {
  const uint64_t upper = group.guid() >> 32;
  const uint32_t id = group.ipv4();
  const bool is_signed = pkey_of(group).has_value();
  const bool is_short = (group.prefix() & (is_signed ? 0xffff : 0xffff'ffff'ffff)) == 0;
  if (group.prefix() == kRoceV1Group && upper == 0xffff)
    return upper << 32 | address(Gid::from_ipv4(id)).ipv4();
  if (is_signed && is_short && upper == 0 && group.bytes[2] == 0x40) {
    if (id == kBroadcast) return id;
    return (id & ~kMgidGroupMask) |
           (address(Gid::from_ipv4(0xe000'0000 | (id & kMgidGroupMask))).ipv4() & kMgidGroupMask);
  }
  if (is_short && group.guid() >> 24 == 0x1ff) return 0x1'ff00'0000 | serial(id & kSerialMask);
  if (is_short && is_assigned_id(group.guid()) && (is_signed || wire::is_chatter(group))) return group.guid();
  return secret_.permute_around(Use::group, upper, 32, 3, is_zero) << 32 | group_id(id);
}

// A small ID stays small, since on IPoIB that marks the groups of the link's own protocols.
uint32_t Aliases::group_id(uint32_t id) const {
  if (id == 0) return id;
  const auto is_small = [](uint64_t other) { return other <= kLastControlId; };
  if (!is_small(id)) return static_cast<uint32_t>(secret_.permute_around(Use::group, id, 32, 4, is_small));
  // An assigned ID in a group of the user's own has to differ from its well-known use.
  constexpr uint32_t kBits = 17;
  const bool assigned = is_assigned_id(id);
  const uint32_t from = assigned ? 0xf000 | (id & 0x1ff) | (id >> 16) << 9 : id;
  return static_cast<uint32_t>(secret_.permute_around(
      Use::group, from, kBits, 5, [&](uint64_t other) { return !is_small(other) || is_assigned_id(other); }));
}

uint64_t Aliases::serial(uint64_t original) const {
  return secret_.permute_prefixes(Use::serial, original, 24);
}

// The two bits that mark a group and a local address stay.
uint64_t Aliases::vendor(uint64_t oui) const {
  const uint64_t alias = secret_.permute(Use::vendor, (oui >> 18) << 16 | (oui & 0xffff), 22);
  return (alias >> 16) << 18 | (oui & 0x3'0000) | (alias & 0xffff);
}

// A short ID such as ::1 stays short, because it is no GUID.
uint64_t Aliases::interface_id(uint64_t original) const {
  if (original == 0) return original;
  const uint64_t upper = original >> 24;
  const bool from_mac = (upper & 0xffff) == 0xfffe;
  return (from_mac ? vendor(upper >> 16) << 16 | 0xfffe
                   : secret_.permute_prefixes(Use::guid, upper, 40, {{0, 40}}))
             << 24 |
         serial(original & kSerialMask);
}

uint64_t Aliases::guid(uint64_t original) {
  return remembered(guids_, original, [&] { return interface_id(original); });
}

Mac Aliases::mac(Mac original) {
  return remembered(macs_, original, [&]() -> Mac {
    const auto id = static_cast<uint32_t>(original);
    if (original == 0 || original == 0xffff'ffff'ffff || original >> 8 == 0x01'80c2'0000) return original;
    if (original >> 23 == 0x0100'5e00'0000 >> 23) {
      const bool is_local = is_assigned_group(0xef80'0000 | (id & kMacGroupMask));
      return mac_of_group(
          Gid::from_ipv4(ipv4_group((is_local ? 0xef80'0000 : 0xe000'0000) | (id & kMacGroupMask))));
    }
    if (original >> 24 == 0x33'33ff) return (original & ~Mac{kSerialMask}) | serial(id & kSerialMask);
    if (original >> 32 == 0x3333) return is_assigned_id(id) ? original : 0x3333'0000'0000 | group_id(id);
    return vendor(original >> 24) << 24 | serial(id & kSerialMask);
  });
}

uint16_t Aliases::pkey(uint16_t original) {
  constexpr uint16_t kDefault = 0x7fff;
  return remembered(pkeys_, original, [&] {
    const auto reserved = [](uint64_t key) { return key == 0 || key == kDefault; };
    return (original & ~kDefault) | secret_.permute_around(Use::pkey, original & kDefault, 15, 0, reserved);
  });
}

// The top bit marks a key that only privileged programs may use.
uint32_t Aliases::qkey(uint32_t original) {
  constexpr uint32_t kControlled = 0x8000'0000;
  constexpr uint32_t kOfIpoib = 0xb1b, kOfRdmaCm = 0x0123'4567, kOfQp1 = 0x1'0000;
  return remembered(qkeys_, original, [&] {
    const auto reserved = [](uint64_t key) {
      return key == 0 || key == kOfIpoib || key == kOfRdmaCm || key == kOfQp1;
    };
    return (original & kControlled) |
           secret_.permute_around(Use::qkey, original & ~kControlled, 31, 0, reserved);
  });
}

uint64_t Aliases::opaque(uint64_t original) const {
  return secret_.permute_around(Use::opaque, original, 64, 0, is_zero);
}

std::string Aliases::name(std::string_view kind, std::string_view original) {
  if (original.empty()) return {};
  Names& names = names_[std::string(kind)];
  return remembered(names, std::string(original),
                    [&] { return fmt::format("{}{}", kind, names.size() + 1); });
}

std::string Aliases::host(std::string_view original) {
  const auto point = points_.find(original);
  return point != points_.end() ? point->second : name("machine", original);
}

std::string Aliases::neighbour(std::string_view original) {
  if (points_.contains(original) || names_["machine"].contains(original)) return host(original);
  const auto point = points_.find(original.substr(0, original.find('.')));
  return point != points_.end() ? point->second : name("neighbour", original);
}

// The number of a VLAN or of a port says how to read the capture, so it stays.
std::string Aliases::device(std::string_view original) {
  constexpr uint64_t kLastVlan = 4094;
  if (original == "any") return "any";
  const size_t digits = original.find_last_not_of("0123456789") + 1;
  const std::string_view stem = original.substr(0, digits);
  const uint64_t number = parse_number(original.substr(digits)).value_or(UINT64_MAX);
  if (number <= UINT8_MAX && stem.ends_with(':'))
    return fmt::format("{}:{}", name("device", stem.substr(0, digits - 1)), number);
  if (number <= kLastVlan && (stem.ends_with('.') || stem.ends_with("vlan")))
    return fmt::format("{}.{}", name("device", original), number);
  return name("device", original);
}

std::string Aliases::table() const {
  std::string all;
  const auto add = [&](const auto& known, const auto& text) {
    std::vector<std::string> lines;
    for (const auto& [original, alias] : known) {
      if (alias != original) lines.push_back(fmt::format("{}\t{}\n", text(alias), text(original)));
    }
    std::ranges::sort(lines);
    for (const std::string& line : lines) all += line;
  };
  add(points_, printable);
  for (const auto& [kind, names] : names_) add(names, printable);
  add(addresses_, [](const Gid& address) { return address.short_text(); });
  add(macs_, mac_text);
  add(guids_, [](uint64_t guid) { return fmt::format("{:#018x}", guid); });
  add(pkeys_, [](uint16_t key) { return fmt::format("{:#06x}", key); });
  add(qkeys_, [](uint32_t key) { return fmt::format("{:#010x}", key); });
  return all;
}

}  // namespace mcscope::analyzer::anonymize
