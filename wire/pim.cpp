#include "wire/pim.hpp"

namespace mcscope::wire {
namespace {

struct EncodedAddress {
  Gid address;
  uint8_t flags = 0;
};

// The family and encoding come first; a group or source has flags and a mask length before its address.
std::optional<EncodedAddress> take_encoded(Bytes& rest, bool masked) {
  constexpr uint8_t kFamilyIpv4 = 1, kFamilyIpv6 = 2;
  const size_t start = masked ? 4 : 2;
  if (rest.size() < start || (rest[0] != kFamilyIpv4 && rest[0] != kFamilyIpv6) || rest[1] > 1)
    return std::nullopt;
  size_t end = start + (rest[0] == kFamilyIpv4 ? 4 : 16);
  if (rest.size() < end) return std::nullopt;
  const EncodedAddress taken{
      rest[0] == kFamilyIpv4 ? Gid::from_ipv4(be32(&rest[start])) : Gid::from_bytes(&rest[start]),
      masked ? rest[2] : uint8_t{0}};
  // Encoding 1 adds attributes, of which the last is marked (RFC 5384).
  for (bool more = rest[1] == 1; more; end += 2U + rest[end + 1]) {
    if (rest.size() < end + 2) return std::nullopt;
    more = (rest[end] & 0x40) == 0;
  }
  if (rest.size() < end) return std::nullopt;
  rest = rest.subspan(end);
  return taken;
}

}  // namespace

std::vector<PimRequest> parse_pim_requests(const Packet& packet) {
  constexpr uint8_t kJoinPrune = 0x23, kGraft = 0x26;
  constexpr uint8_t kWildcard = 2, kSharedTree = 1;
  std::vector<PimRequest> requests;
  if (packet.payload.size() < 4 || (packet.payload[0] != kJoinPrune && packet.payload[0] != kGraft))
    return requests;
  Bytes rest = packet.payload.subspan(4);
  const auto upstream = take_encoded(rest, false);
  if (!upstream || rest.size() < 4) return requests;
  const size_t groups = rest[1];
  const Duration hold_time = be16(&rest[2]) * kSecond;
  rest = rest.subspan(4);
  for (size_t index = 0; index < groups; ++index) {
    const auto group = take_encoded(rest, true);
    if (!group || rest.size() < 4) return requests;
    const size_t joined = be16(rest.data());
    const size_t sources = joined + be16(&rest[2]);
    rest = rest.subspan(4);
    for (size_t entry = 0; entry < sources; ++entry) {
      const auto source = take_encoded(rest, true);
      if (!source) return requests;
      const bool wildcard = (source->flags & kWildcard) != 0;
      requests.push_back({upstream->address, group->address, wildcard ? Gid{} : source->address,
                          entry >= joined, !wildcard && (source->flags & kSharedTree) != 0, hold_time});
    }
  }
  return requests;
}

}  // namespace mcscope::wire
