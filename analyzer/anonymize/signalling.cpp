#include "analyzer/anonymize/signalling.hpp"

#include <fmt/core.h>

#include "analyzer/anonymize/field_copier.hpp"
#include "base/text.hpp"
#include "wire/flow_control.hpp"
#include "wire/lldp.hpp"
#include "wire/pim.hpp"

namespace mcscope::analyzer::anonymize {
namespace {

Signal type_alone(const wire::Packet& packet) {
  const Bytes type = packet.payload.first(std::min<size_t>(packet.payload.size(), 1));
  return {Buffer(type.begin(), type.end()), true};
}

void set_checksum(Signal& signal, const wire::Packet& packet, uint8_t protocol, Aliases& aliases) {
  if (signal.cut || signal.held.size() < 4) return;
  uint64_t sum = internet_sum(signal.held);
  if (!packet.destination.is_ipv4()) {
    sum += internet_sum(aliases.address(packet.source).bytes) +
           internet_sum(aliases.address(packet.destination).bytes) + signal.held.size() + protocol;
  }
  put_be16(&signal.held[2], checksum_for(sum));
}

// From the count of sources on. Returns where they end.
ptrdiff_t copy_sources(const FieldCopier& fields, ptrdiff_t count_at, ptrdiff_t at, ptrdiff_t size) {
  const ptrdiff_t end = at + size * be16(fields.from(count_at));
  for (; at < end && fields.holds(at, size); at += size) fields.address(at, size);
  return end;
}

Signal group_message(const wire::Packet& packet, Aliases& aliases) {
  const bool mld = packet.kind == wire::Kind::mld;
  const Bytes original = packet.payload;
  const uint8_t type = original.empty() ? 0 : original[0];
  const bool query = type == (mld ? 130 : 0x11);
  const bool has_records = type == (mld ? 143 : 0x22);
  if (!mld && !query && !has_records && type != 0x12 && type != 0x16 && type != 0x17)
    return type_alone(packet);

  Signal signal{Buffer(original.size()), original.size() < packet.payload_length};
  const FieldCopier fields(original, signal.held, aliases);
  const ptrdiff_t size = mld ? 16 : 4;
  fields.keep(0, 2);
  if (has_records) {
    fields.keep(6, 2);
    ptrdiff_t at = 8;
    for (size_t left = fields.holds(6, 2) ? be16(&original[6]) : 0; left > 0 && fields.holds(at, 4); --left) {
      fields.keep(at, 4), fields.address(at + 4, size);
      at = copy_sources(fields, at + 2, at + 4 + size, size) + 4 * *fields.from(at + 1);
    }
  } else {
    const ptrdiff_t end = mld ? 24 : 8;
    if (mld) fields.keep(4, 2);
    fields.address(end - size, size);
    if (query && fields.holds(end, 4)) fields.keep(end, 4), copy_sources(fields, end + 2, end + 4, size);
  }
  set_checksum(signal, packet, 58, aliases);
  return signal;
}

// With flags and a mask for a group or a source. `like` gives the family of an absent address.
void append_encoded(Buffer& out, const Gid& address, const Gid& like, std::optional<uint8_t> flags) {
  const bool ipv4 = (address.empty() ? like : address).is_ipv4();
  out.push_back(ipv4 ? 1 : 2), out.push_back(0);
  if (flags) out.push_back(*flags), out.push_back(ipv4 ? 32 : 128);
  append(out, Bytes(address.bytes).last(ipv4 ? 4 : 16));
}

Signal pim_message(const wire::Packet& packet, Aliases& aliases) {
  constexpr uint8_t kHello = 0x20, kSparse = 4, kWildcard = 2, kSharedTree = 1;
  const std::vector<wire::PimRequest> requests = wire::parse_pim_requests(packet);
  if (requests.empty() && packet.payload[0] != kHello) return type_alone(packet);
  Signal signal{{packet.payload[0], 0, 0, 0}};
  Buffer& out = signal.held;
  size_t header = 0;
  size_t counts = 0;
  const wire::PimRequest* before = nullptr;
  for (const wire::PimRequest& request : requests) {
    if (before == nullptr) {
      append_encoded(out, aliases.address(request.upstream), request.group, {});
      out.resize((header = out.size()) + 4);
      put_be16(&out[header + 2], static_cast<uint16_t>(request.hold_time / kSecond));
    }
    if (before == nullptr || before->group != request.group || (before->prune && !request.prune)) {
      ++out[header + 1];
      append_encoded(out, aliases.address(request.group), request.group, 0);
      out.resize((counts = out.size()) + 4);
    }
    uint8_t* count = &out[counts + (request.prune ? 2 : 0)];
    put_be16(count, static_cast<uint16_t>(be16(count) + 1));
    const int tree = request.source.empty() ? kWildcard | kSharedTree : request.shared_tree ? kSharedTree : 0;
    append_encoded(out, aliases.address(request.source), request.group, static_cast<uint8_t>(kSparse | tree));
    before = &request;
  }
  set_checksum(signal, packet, 103, aliases);
  return signal;
}

Signal pause_message(const wire::Packet& packet, Aliases& aliases) {
  const auto pause = wire::decode_pause(packet.payload);
  if (!pause) return {{}, true};
  const size_t size = pause->global ? 4 : 20;
  Signal signal{Buffer(size)};
  FieldCopier(packet.payload.first(size), signal.held, aliases).keep(0, std::ssize(signal.held));
  return signal;
}

void append_tlv(Buffer& out, uint8_t type, Buffer value, std::string_view text = {}) {
  value.insert(value.end(), text.begin(), text.end());
  out.resize(out.size() + 2);
  put_be16(&out[out.size() - 2], static_cast<uint16_t>(type << 9 | value.size()));
  append(out, value);
}

// A name that ends in its only number, as swp7 does, tells which port to look at.
std::string switch_port_name(const std::string& original, Aliases& aliases) {
  const size_t digits = std::min(original.find_first_of("0123456789"), original.size());
  const uint64_t number = parse_number(std::string_view(original).substr(digits)).value_or(UINT64_MAX);
  return number <= UINT16_MAX ? fmt::format("#{}", number) : aliases.name("uplink", original) + "x";
}

Signal lldp_message(const wire::Packet& packet, Aliases& aliases) {
  constexpr uint8_t kChassis = 1, kPort = 2, kLifetime = 3, kName = 5, kCapabilities = 7, kOrganisation = 127;
  constexpr uint8_t kLocalId = 7, kStation = 0x80, kDscpSelector = 5;
  Signal signal;
  Buffer& out = signal.held;
  if (const auto sender = wire::decode_lldp_sender(packet.payload)) {
    append_tlv(out, kChassis, {kLocalId}, aliases.name("chassis", sender->chassis));
    append_tlv(out, kPort, {kLocalId}, switch_port_name(sender->port, aliases));
    append_tlv(out, kLifetime, {0, 120});
    append_tlv(out, kName, {}, aliases.neighbour(sender->name));
    if (!sender->may_switch) append_tlv(out, kCapabilities, {0, kStation, 0, kStation});
  }
  const wire::Dcbx dcbx = wire::decode_dcbx(packet.payload);
  if (dcbx.pfc)
    append_tlv(out, kOrganisation,
               {0, 0x80, 0xc2, 0x0b, static_cast<uint8_t>(dcbx.willing ? 0x88 : 8), *dcbx.pfc});
  Buffer applications{0, 0x80, 0xc2, 0x0c, 0};
  for (const auto& [dscp, priority] : dcbx.dscp_priorities)
    append(applications,
           std::array<uint8_t, 3>{static_cast<uint8_t>(priority << 5 | kDscpSelector), 0, dscp});
  if (!dcbx.dscp_priorities.empty()) append_tlv(out, kOrganisation, applications);
  signal.cut = out.empty();
  if (!signal.cut) append_tlv(out, 0, {});
  return signal;
}

}  // namespace

Signal signal_like(const wire::Packet& packet, Aliases& aliases) {
  switch (packet.kind) {
    case wire::Kind::pim: return pim_message(packet, aliases);
    case wire::Kind::pause: return pause_message(packet, aliases);
    case wire::Kind::lldp: return lldp_message(packet, aliases);
    default: return group_message(packet, aliases);
  }
}

}  // namespace mcscope::analyzer::anonymize
